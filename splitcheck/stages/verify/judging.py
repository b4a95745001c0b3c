"""One call of the compiled model, against the same call of the original.

The real run is judged first, and its error is the one that is shown. A failure then needs an excuse or a culprit.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import Call
from splitcheck.graph.execution.on_host import CannotRun, Outcome, Visit, run_program
from splitcheck.report import Status, human_text
from splitcheck.stages.verify import undefined_behaviour
from splitcheck.stages.verify.choices import Flips, is_choice
from splitcheck.stages.verify.compare import Comparison, compare
from splitcheck.stages.verify.findings import Findings, Mismatch
from splitcheck.stages.verify.losses import Errors, Loss, first_loss, lost_choice, overflow_at
from splitcheck.stages.verify.original import OriginalRun, run_original
from splitcheck.stages.verify.outputs import LIMITS, Outputs
from splitcheck.stages.verify.simulated import CompiledModel, RunOptions, SimulatedRun
from splitcheck.stages.verify.ties import run_with_original_choices

CALLS = 4
"""In a row, for a model that writes to its buffers."""
_NOISE = 10
"""An error is noise if PyTorch's own float32 is within this factor as far from float64."""


@dataclass(frozen=True)
class Judgement:
    original: OriginalRun
    run: SimulatedRun
    comparisons: list[Comparison] = field(default_factory=list)
    outputs: Findings = field(default_factory=Findings)
    """By the nodes of the original."""
    losses: list[Loss] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    buffers: dict[str, Any] = field(default_factory=dict)
    """What the compiled model's next call starts from."""

    @property
    def status(self) -> Status:
        return max(self.run.found.status, self.outputs.status)

    @property
    def severity(self) -> tuple[Status, tuple[bool, float]]:
        return self.status, max((comparison.severity for comparison in self.comparisons), default=(False, 0))


def judge(model: CompiledModel, outputs: Outputs, original: OriginalRun, options: RunOptions) -> Judgement:
    try:
        run = model.run(original.case.inputs, options)
    except CannotRun as error:
        stopped = Findings(unchecked={error.node: f"it does not run on the CPU ({error})"})
        return Judgement(original, SimulatedRun(found=stopped))
    return _Judge(model, outputs, original, options, run).judgement()


def judge_calls(
    model: CompiledModel, outputs: Outputs, original: OriginalRun, options: RunOptions
) -> Iterator[Judgement]:
    """A model with state is called several times, and each side goes on from its own."""
    case = original.case
    judgement = judge(model, outputs, original, options)
    for number in range(2, CALLS + 1):
        state = outputs.state_after(original.outcome)
        if not state or judgement.status == Status.FAILED or not judgement.comparisons:
            break
        try:
            original = run_original(model.subject, replace(case, name=f"{case.name}, call {number}"), state)
        except CannotRun:
            judgement.notes.append(f"The original itself stops at call {number} with {case.name}.")
            break
        yield judgement
        judgement = judge(model, outputs, original, replace(options, state=judgement.buffers))
    yield judgement


def undefined_results(model: CompiledModel, outputs: Outputs, original: OriginalRun) -> dict[Node, str]:
    """The nodes in engines for which TensorRT promises no result, if an output depends on that result."""
    found = {}
    for behaviour in (undefined_behaviour.NAN, undefined_behaviour.REPEATS):
        meeting = [node for node, met in original.undefined.items() if met == behaviour and node in model.in_engines]
        if meeting and _depends_on(meeting, model, outputs, original):
            found[meeting[0]] = f"{behaviour}, and an output may depend on that"
    return found


def _depends_on(meeting: list[Node], model: CompiledModel, outputs: Outputs, original: OriginalRun) -> bool:
    def visit(call: Call) -> Any:
        if call.node in meeting:
            return undefined_behaviour.run_otherwise(call)
        return call.run()

    other = _rerun(model, original, visit, model.subject.wide)
    if other is None:  # a check that could not run has shown nothing
        return True
    return any(comparison.fault and not comparison.why_no_proof for comparison in compare(outputs, original, other))


def _rerun(model: CompiledModel, original: OriginalRun, visit: Visit, wide: torch.dtype | None) -> Outcome | None:
    try:
        return run_program(model.subject.model.program, original.case.inputs, visit, wide, original.state)
    except CannotRun:
        return None


class _Judge:
    def __init__(
        self, model: CompiledModel, outputs: Outputs, original: OriginalRun, options: RunOptions, run: SimulatedRun
    ) -> None:
        self._model = model
        self._outputs = outputs
        self._original = original
        self._options = options
        self._run = run
        self._notes: list[str] = []

    def judgement(self) -> Judgement:
        comparisons = self._compared(self._run)
        explained = self._run
        flips: list[Flips] = []
        without_ties = comparisons
        if any(comparison.fault and any(map(is_choice, comparison.watched.upstream)) for comparison in comparisons):
            explained, flips, without_ties = self._second_run() or (explained, flips, without_ties)
        repaired = {comparison.watched: comparison for comparison in without_ties}
        errors = Errors(self._original, explained)
        found = Findings(unchecked=undefined_results(self._model, self._outputs, self._original))
        judged = []
        losses = []
        for comparison in comparisons:
            comparison, loss = self._excused_or_blamed(comparison, repaired.get(comparison.watched), flips, errors)
            judged.append(comparison)
            if loss:
                losses.append(loss)
                found.differing.setdefault(loss.node, Mismatch(f"{loss.how}. As a result, {comparison.fault}"))
        return Judgement(self._original, self._run, judged, found, losses, self._notes, explained.outcome.buffers)

    def _compared(self, run: SimulatedRun) -> list[Comparison]:
        overflowed = [node for node in self._original.peaks if node in run.non_finite]
        in_range = [node for node in overflowed if self._original.peaks[node] < float("inf")]
        return compare(self._outputs, self._original, run.outcome, in_range)

    def _second_run(self) -> tuple[SimulatedRun, list[Flips], list[Comparison]] | None:
        try:
            second = run_with_original_choices(self._model, self._original, self._options)
        except CannotRun:  # then nothing is excused
            return None
        return second.run, second.flips, self._compared(second.run)

    def _excused_or_blamed(
        self, comparison: Comparison, repaired: Comparison | None, flips: list[Flips], errors: Errors
    ) -> tuple[Comparison, Loss | None]:
        watched = comparison.watched
        if comparison.is_negligible:
            self._notes.append(f"{watched.name} is far below the scale of the outputs, so its error does not count.")
        if comparison.fault is None:
            return comparison, None
        own_flips = [found for found in flips if found.node in watched.upstream]
        if own_flips and repaired and repaired.fault is None:
            return self._moved_by_flips(comparison, repaired, own_flips, errors)
        if self._is_noise(comparison):
            return replace(comparison, fault=None), None
        if overflow := (repaired or comparison).overflow:
            return comparison, overflow_at(overflow, errors)
        limit = min(watched.limit, LIMITS[torch.bfloat16])
        return comparison, first_loss(watched.node, errors, limit, self._model.subject.half_steps)

    def _moved_by_flips(
        self, comparison: Comparison, repaired: Comparison, flips: list[Flips], errors: Errors
    ) -> tuple[Comparison, Loss | None]:
        half_steps = self._model.subject.half_steps
        if lost := next((found for found in flips if found.objection), None):
            return comparison, lost_choice(lost, errors, half_steps)
        output = replace(comparison.output, error_without_ties=repaired.output.relative_error)
        if comparison.watched.own_limit is not None:
            held = replace(flips[0], objection="though they are near ties, your limit is held against the real run")
            return replace(comparison, output=output), lost_choice(held, errors, half_steps)
        self._notes += _near_ties(flips)
        return replace(comparison, output=output, fault=None), None

    def _is_noise(self, comparison: Comparison) -> bool:
        """Whether PyTorch's own float32 is about as far from float64, as where the output is a sum that cancels."""
        watched = comparison.watched
        error = comparison.output.relative_error
        if watched.half or watched.own_limit is not None or error is None or comparison.has_indices:
            return False
        exact = _rerun(self._model, self._original, Call.run, torch.float64)
        others = compare(self._outputs, self._original, exact) if exact else []
        own = max((other.output.relative_error or 0 for other in others if other.watched is watched), default=0)
        if error > _NOISE * own:
            return False
        self._notes.append(f"{watched.name} is mostly rounding: float64 moves it by {own:.2g} too.")
        return True


def _near_ties(flips: list[Flips]) -> Iterator[str]:
    for found in flips:
        what = "picks of the ranking" if found.is_ranking else "results of"
        yield (
            f"Near ties change {found.count:,} of {found.total:,} {what} {place_of(found.node)}. "
            "The error without ties is that of a second run, with the original's choices."
        )


def place_of(node: Node) -> str:
    return human_text.in_module(nodes.op_name(node), nodes.written_at(node).module)
