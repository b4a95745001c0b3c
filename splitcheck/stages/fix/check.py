"""Running the original and the rewritten program on the CPU, to see that the rewrites keep the answer.

A rewrite may differ from its node in the last bits, and a rounding after it can turn those into a whole level. So each
is held to its rule's tolerance, and then given the original's result. Everything else must be exactly the same.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_map_only

from splitcheck.core.jobs import Options
from splitcheck.errors import SplitcheckError, brief
from splitcheck.graph import nodes
from splitcheck.graph.archive.load import Model
from splitcheck.graph.dimensions import dynamic_dimensions
from splitcheck.graph.execution.cpu_kernels import Call
from splitcheck.graph.execution.difference import difference
from splitcheck.graph.execution.inputs import at_other_sizes, model_inputs, seeded_inputs
from splitcheck.graph.execution.on_host import CannotRun, Outcome, run_on_host, run_program
from splitcheck.report import Difference
from splitcheck.stages.fix.editor import Draft, RuleAt
from splitcheck.stages.fix.rule import Declined, Expected
from splitcheck.stages.fix.rules import RULES

_WIDE_RANGE = (-300.0, 600.0)  # reaches the wrap from both sides, which sample inputs seldom do


@dataclass(frozen=True)
class Checked:
    errors: dict[RuleAt, float]
    """The largest at each rewritten node. Like `outputs`, it is from the model's own inputs."""
    outputs: Difference
    notes: tuple[str, ...]


def check(model: Model, draft: Draft, options: Options) -> Checked:
    """Runs the draft against the original. Raises `Declined` where it computes something else."""
    model.require_real_operators()
    inputs = model_inputs(model, options)
    try:
        original = _Original(model, draft, inputs)
    except CannotRun as error:
        raise SplitcheckError(
            f"Nothing was written: the original does not run on the CPU ({brief(error)}). "
            "Give it valid inputs with --inputs."
        ) from error
    errors = original.hold(draft)
    _hold_if_it_runs(model, draft, seeded_inputs(model.program, options, _WIDE_RANGE))
    notes = [_at_a_second_size(model, draft, options)] if dynamic_dimensions(model.program) else []
    return Checked(errors, difference(original.outcome.outputs, run_on_host(draft.program, inputs)), tuple(notes))


def _at_a_second_size(model: Model, draft: Draft, options: Options) -> str:
    for sizes, inputs in at_other_sizes(model.program, options):
        if _hold_if_it_runs(model, draft, inputs):
            return f"Also checked at {sizes}."
    return "Other sizes are unchecked: the original does not run on seeded inputs of a second size."


def _hold_if_it_runs(model: Model, draft: Draft, inputs: list[Any]) -> bool:
    try:
        original = _Original(model, draft, inputs)
    except CannotRun:  # the model asserts something of its inputs
        return False
    original.hold(draft)
    return True


class _Original:
    """One run of the original, with what each rewritten node gave each time that it ran."""

    def __init__(self, model: Model, draft: Draft, inputs: list[Any]) -> None:
        self._inputs, self._expected = inputs, defaultdict[tuple[RuleAt, int], deque[Expected]](deque)
        originals = list(nodes.walk(model.program.graph_module))
        results = defaultdict[Node, list[tuple[RuleAt, int]]](list)
        for step, index in draft.results:
            if len(step.place) == 1:
                results[originals[int(step.place[0])]].append((step, index))

        def record(call: Call) -> Any:
            expect = RULES[results[call.node][0][0].rule].expected if call.node in results else None
            if expect is None:
                return call.run()
            expected = expect(replace(call, args=tree_map_only(Tensor, torch.clone, call.args)))
            for result in results[call.node]:
                self._expected[result].append(expected)
            is_shared = nodes.is_view_or_write(call.node)
            return call.run() if is_shared else tree_map_only(Tensor, torch.clone, expected.result)

        self.outcome = run_program(model.program, inputs, record)

    def hold(self, draft: Draft) -> dict[RuleAt, float]:
        errors = defaultdict[RuleAt, float](float)
        held = defaultdict[Node, list[tuple[RuleAt, int]]](list)
        for result in self._expected:
            if draft.results[result].users:
                held[draft.results[result]].append(result)

        def substitute(call: Call) -> Any:
            actual = call.run()
            for step, index in held.get(call.node, ()):
                expected = self._expected[step, index].popleft()
                if error := expected.error(index, actual):
                    errors[step] = max(errors[step], error)
                    actual.copy_(expected.leaves[index])
            return actual

        try:
            outcome = run_program(draft.program, self._inputs, substitute)
        except CannotRun as error:
            raise Declined(f"its rewrite does not run ({error})") from error
        if (apart := difference(_all_of(self.outcome), _all_of(outcome)).max_error) != 0:
            by = f" by {apart:.2g}" if apart else ""
            raise Declined(f"its rewrite must be exact, and the model's outputs differ{by}")
        return errors


def _all_of(outcome: Outcome) -> list[Any]:
    return [outcome.outputs, outcome.inputs, outcome.buffers]
