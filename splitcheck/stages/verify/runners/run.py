"""One call of what is judged against the original, and the plainest runner: a program in PyTorch."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.cuda_kernels import HALVES
from splitcheck.graph.execution.cpu_kernels import Call, CannotRun
from splitcheck.graph.execution.difference import dense_tensors
from splitcheck.graph.execution.hidden_values import LARGEST_HALF, largest_float16_score
from splitcheck.graph.execution.on_host import NO_STATE, Outcome, State, run_program
from splitcheck.stages.verify.deciding.findings import Findings, Mismatch
from splitcheck.stages.verify.runners.original import OriginalRun
from splitcheck.stages.verify.traces import Excerpt, peak, place_of

KEEP_WIDE = "float32"
"""Stands for a setting, where only a wider type rules a risk out."""
Runner = Callable[["Run"], Outcome]
"""Makes one call on the run's inputs and state, and lets the run observe its values. It may raise `CannotRun`."""
Substitute = Callable[[Node, Tensor], Tensor]
"""Given a node of the original and the runner's result for it, returns the result to go on with."""


class Run:
    def __init__(
        self, runner: Runner, of: OriginalRun, state: State = NO_STATE, substitute: Substitute | None = None
    ) -> None:
        self.of = of
        """The same call of the original."""
        self.state = state
        self.operators = Findings()
        """The runner's own nodes that are wrong, raise, or cannot be simulated."""
        self.excerpts = defaultdict[Node, list[Excerpt]](list)
        """By the node of the original, as the next."""
        self.overflowed: list[Node] = []
        self.float16_peaks: dict[float, Node] = {}
        """The largest value of each step, where that is no mask."""
        self.risks: dict[str, str] = {}
        """What a GPU's kernels may yet spoil, by the setting that rules it out."""
        self._substitute = substitute
        self.outcome = self._outcome(runner)
        """None where the call has not come to an end. `operators` then says why."""

    def _outcome(self, runner: Runner) -> Outcome | None:
        try:
            outcome = runner(self)
        except CannotRun as error:
            self.operators.add(stopped_at(error.node, error))
            return None
        if any(mismatch.is_fatal for mismatch in self.operators.differing.values()):
            return None
        return outcome

    def observed(self, original: Node | None, value: Any, is_result: bool) -> Any:
        """Takes in a value on the way to that of the original's node, and returns the one to go on with."""
        if original is None or not isinstance(value, Tensor) or not dense_tensors(value):
            return value
        if value.dtype in HALVES:
            self._note_range(original, value)
        if not is_result:
            return value
        if self._substitute:
            value = self._substitute(original, value)
        self.excerpts[original].append(Excerpt.of(value))
        return value

    def watch_scores(self, call: Call) -> None:
        largest = largest_float16_score(call)
        if 0 < largest < math.inf:
            self.float16_peaks.setdefault(largest, call.node)
            if largest > LARGEST_HALF:
                self.risks.setdefault(KEEP_WIDE, f"the scores inside {place_of(call.node)} reach {largest:,.0f}")

    def _note_range(self, original: Node, value: Tensor) -> None:
        largest = peak(value)
        if largest == math.inf and self.of.peaks.get(original, math.inf) < math.inf:
            self.overflowed.append(original)
        elif value.dtype == torch.float16 and largest < 0.95 * LARGEST_HALF:
            self.float16_peaks.setdefault(largest, original)


class Errors:
    """How far each value inside a run is from the original's."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._errors: dict[Node, float] = {}
        for node, wanted in run.of.excerpts.items():
            matches = [
                min(expected.error_of(actual) for expected in wanted if expected.count == actual.count)
                for actual in run.excerpts.get(node, ())
                if any(expected.count == actual.count for expected in wanted)
            ]
            inherited = max(map(self.of, node.all_input_nodes), default=0)  # for one that lowering has merged away
            self._errors[node] = max(matches, default=inherited)

    def of(self, node: Node) -> float:
        if node in self.run.overflowed:
            return math.inf
        return self._errors.get(node, 0)


def stopped_at(node: Node, error: CannotRun) -> Findings:
    """For a step that raises where the original runs."""
    if error.lacks_kernel:
        return Findings(unchecked={node: f"it does not run on the CPU ({error})"})
    return Findings({node: Mismatch(f"it raises, where the original runs ({error})", is_fatal=True)})


class InPyTorch:
    """Runs a program as it is. Nothing is lowered, and no converter runs."""

    def __init__(self, program: ExportedProgram, origins: Mapping[Node, Node], wide: torch.dtype | None = None) -> None:
        """`origins` has, for each node of a rewritten program, the original's node that it stands for."""
        self._program = program
        self._origins = origins
        self._wide = wide

    def __call__(self, run: Run) -> Outcome:
        def visit(call: Call) -> Any:
            original = self._original_of(call.node)
            is_result = any(self._original_of(user) is not original for user in call.node.users)
            run.watch_scores(call)
            return run.observed(original, run.of.case.steered(call, original).run(), is_result)

        return run_program(self._program, run.of.case.inputs, visit, self._wide, run.state)

    def _original_of(self, node: Node) -> Node:
        producer = nodes.producer(node)
        return self._origins.get(producer, producer)
