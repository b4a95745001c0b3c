"""Running the original, and the model that was trained where that is another. Half precision is widened."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.fx import Node

from splitcheck.core.jobs import Job
from splitcheck.graph.archive.load import Model
from splitcheck.graph.execution.cpu_kernels import Call, CannotRun
from splitcheck.graph.execution.difference import dense_tensors
from splitcheck.graph.execution.on_host import NO_STATE, Outcome, State, Visit, run_program, state_after
from splitcheck.graph.execution.pieces import Pieces
from splitcheck.graph.quantisers import quantised_steps
from splitcheck.stages.verify.cases import Case
from splitcheck.stages.verify.deciding.compare import Comparison, compare, worst_of
from splitcheck.stages.verify.memory import require_memory
from splitcheck.stages.verify.outputs import Outputs, Watched
from splitcheck.stages.verify.runners import undefined_behaviour
from splitcheck.stages.verify.traces import Excerpt, peak

CALLS = 4
"""In a row, for a model that writes to its buffers."""


class Original:
    def __init__(self, model: Model, job: Job, half_steps: Mapping[Node, torch.dtype]) -> None:
        """`half_steps` are its operators that the compiled model computes in half precision. They set the limits."""
        self.program = model.program
        self.half_steps = half_steps
        self.wide = torch.float32 if half_steps else None
        self.reference = model.reference
        quantised = quantised_steps(model.program) if model.reference else {}
        self.coarse_steps = {**half_steps, **quantised}
        self.outputs = Outputs(model, self.coarse_steps, job)

    def run(self, case: Case, state: State = NO_STATE, reference_state: State = NO_STATE) -> "OriginalRun":
        """Raises `CannotRun` where the original refuses the case, or its reference a real one."""
        require_memory(self.program, case.inputs)
        run = OriginalRun(self, case, state, reference_state)
        run.outcome = run.again(run.record, self.wide)
        run.of_the_reference = run.again_as_the_reference(run.record)
        return run


@dataclass(eq=False)
class OriginalRun:
    original: Original
    case: Case
    state: State
    """The buffers that earlier calls had changed."""
    reference_state: State
    outcome: Outcome = field(init=False)
    of_the_reference: Outcome | None = None
    excerpts: dict[Node, list[Excerpt]] = field(default_factory=dict)
    """Of each node that ran, the reference's too."""
    peaks: dict[Node, float] = field(default_factory=dict)
    """Kept only where the compiled model computes in half precision."""
    _pieces: Pieces = field(default_factory=Pieces)
    _undefined: dict[Node, str] = field(default_factory=dict)
    _was_turned: bool = False

    @property
    def visited(self) -> Collection[Node]:
        return self.excerpts

    @property
    def expected(self) -> Outcome:
        """A reference may keep its state in other buffers, so those are always the original's."""
        return replace(self.of_the_reference or self.outcome, buffers=self.outcome.buffers)

    @property
    def lacks_its_reference(self) -> bool:
        """The original then stands in, which can show a fault but covers nothing."""
        return self.original.reference is not None and self.of_the_reference is None

    def record(self, call: Call) -> Any:
        result = call.run()
        if behaviour := undefined_behaviour.relied_on(call):
            self._undefined[call.node] = behaviour
        self._pieces.follow(call, result)
        tensors = dense_tensors(result)
        self.excerpts[call.node] = list(map(Excerpt.of, tensors))
        if tensors and tensors[0].dtype == self.original.wide:
            self.peaks[call.node] = peak(tensors[0])
        return result

    def again(self, visit: Visit, wide: torch.dtype | None) -> Outcome:
        """The same call, with `visit` in place of each step."""

        def steered(call: Call) -> Any:
            forced = self.case.steered(call, call.node)
            self._was_turned |= forced is not call and bool(forced.args[0]) != bool(call.args[0])
            return visit(forced)

        return run_program(self.original.program, self.case.inputs, steered, wide, self.state)

    def again_as_the_reference(self, visit: Visit) -> Outcome | None:
        """Its `cond` is turned where the original's was, as it may have its branches the other way round."""
        reference = self.original.reference
        forced = self.case.forced
        if reference is None or (forced and not reference.twins):
            return None

        def steered(call: Call) -> Any:
            if forced and self._was_turned and call.node is reference.twins[forced.cond]:
                call = replace(call, args=(not call.args[0], *call.args[1:]))
            return visit(call)

        try:
            return reference.run(self.case.inputs, steered, self.reference_state)
        except CannotRun:
            if not self.case.is_made_up:
                raise
            return None

    def with_later_calls(self) -> list["OriginalRun"]:
        """Each goes on from the state that the one before has left, for as long as the original runs."""
        calls = [self]
        while len(calls) < CALLS:
            last = calls[-1]
            state = state_after(self.original.program, last.outcome)
            reference_state = last.of_the_reference.buffers if last.of_the_reference else NO_STATE
            if not state and not reference_state:
                break
            try:
                calls.append(self.original.run(self.case, state, reference_state))
            except CannotRun:
                break
        return calls

    def compared_with(
        self, actual: Outcome | None, overflowed: Collection[Node] = (), expected: Outcome | None = None
    ) -> dict[Watched, Comparison]:
        """Against the reference, unless something else is `expected`. It is judged in the pieces that either has."""
        if actual is None:
            return {}
        outputs = self.original.outputs
        own = {watched: value for watched, value, _ in outputs.pairs(self.case.inputs, self.outcome, self.outcome)}
        theirs = self.original.reference.makers if self.original.reference else {}
        found = {}
        for watched, wanted, value in outputs.pairs(self.case.inputs, expected or self.expected, actual):
            ways = [outputs.expected(watched, wanted, watched.node, own.get(watched), self._pieces)]
            if watched.name in theirs:
                ways.append(outputs.expected(watched, wanted, theirs[watched.name], wanted, self._pieces))
            has_overflowed = not watched.upstream.isdisjoint(overflowed)
            found[watched] = worst_of([compare(way, value, has_overflowed) for way in ways])
        return found

    def undefined_results(self, in_engines: Collection[Node | None]) -> dict[Node, str]:
        """The nodes in engines for which TensorRT promises no result, if an output depends on that result."""
        found = {}
        for behaviour in (undefined_behaviour.NAN, undefined_behaviour.REPEATS):
            meeting = [node for node, met in self._undefined.items() if met == behaviour and node in in_engines]
            if meeting and self._depends_on(meeting):
                found[meeting[0]] = f"{behaviour}, and an output may depend on that"
        return found

    def _depends_on(self, meeting: list[Node]) -> bool:
        def visit(call: Call) -> Any:
            if call.node in meeting:
                return undefined_behaviour.run_otherwise(call)
            return call.run()

        try:
            other = self.again(visit, self.original.wide)
        except CannotRun:  # a later step refuses the other result
            return True
        moved = self.compared_with(other, expected=self.outcome)
        return any(found.fault and not found.why_no_proof for found in moved.values())
