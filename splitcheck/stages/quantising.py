"""Which of ModelOpt's quantisers cost the most. Each is measured alone in PyTorch, against the float model."""

import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import torch

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import Call
from splitcheck.graph.quantisers import is_modelopts
from splitcheck.report.verification import Quantiser
from splitcheck.stages.remedies.search import Trial
from splitcheck.stages.verify.runners.original import Original, OriginalRun

_MOST_NAMED = 3


def costly_quantisers(trial: Trial) -> Iterator[Quantiser]:
    """The worst first, until the rest are within the limits. Each is found by halving, as there may be hundreds."""
    model = trial.search.model
    case = trial.verdict.failing_case
    steps = filter(is_modelopts, nodes.walk(model.program.graph_module))
    left = list(dict.fromkeys(nodes.written_at(node).module for node in steps))
    if not left or case is None:
        return
    run = Original(model, trial.search.job, {}).run(case)
    if _error(run, ()).differs:  # the quantisers are not the cause
        return
    for _ in range(_MOST_NAMED):
        suspects = left
        while len(suspects) > 1:
            middle = len(suspects) // 2
            suspects = max(suspects[:middle], suspects[middle:], key=lambda half: _error(run, half).largest)
        left = [module for module in left if module not in suspects]
        without = _error(run, left)
        line = f'mtq.disable_quantizer(model, "{suspects[0]}")'
        yield Quantiser(suspects[0], _finite(_error(run, suspects).largest), _finite(without.largest), line)
        if not without.differs:
            return


class _Error(NamedTuple):
    largest: float
    differs: bool


def _error(run: OriginalRun, active: Collection[str]) -> _Error:
    def visit(call: Call) -> Any:
        if is_modelopts(call.node) and nodes.written_at(call.node).module not in active:
            return call.args[0].to(torch.float32, copy=True)
        return call.run()

    compared = run.compared_with(run.again(visit, torch.float32)).values()
    errors = [comparison.output.relative_error for comparison in compared]
    largest = max(math.inf if error is None else error for error in errors)
    return _Error(largest, any(comparison.fault for comparison in compared))


def _finite(error: float) -> float | None:
    return error if math.isfinite(error) else None
