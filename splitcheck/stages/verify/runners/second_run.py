"""A second run with the original's choices, which shows whether flipped choices are why an output moved."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor
from torch.fx import Node

from splitcheck.graph.execution.cpu_kernels import Call
from splitcheck.graph.execution.on_host import NO_STATE, State
from splitcheck.stages.verify.deciding.closeness import FULL_PRECISION, TOLERANCE
from splitcheck.stages.verify.deciding.compare import LIMITS
from splitcheck.stages.verify.deciding.ties import Choice, Flips
from splitcheck.stages.verify.runners.choices import Chosen, chosen, is_choice
from splitcheck.stages.verify.runners.original import OriginalRun
from splitcheck.stages.verify.runners.run import Errors, Run, Runner


@dataclass(frozen=True)
class SecondRun:
    run: Run
    flips: dict[Node, Flips]
    """Those of this call and the earlier ones. Each step is judged with the choices before it restored."""


def with_original_choices(runner: Runner, calls: Sequence[OriginalRun]) -> Iterator[SecondRun]:
    """One for each call. They have a state of their own, which the real run never sees."""
    state = NO_STATE
    flips: dict[Node, Flips] = {}
    for call in calls:
        second = _second_run(runner, call, state, flips)
        yield second
        flips = second.flips
        state = second.run.outcome.buffers if second.run.outcome else state


def _second_run(runner: Runner, call: OriginalRun, state: State, earlier: dict[Node, Flips]) -> SecondRun:
    halves = set(call.original.half_steps.values())
    limit = max(LIMITS[dtype] for dtype in (None, *call.original.coarse_steps.values()))
    choices = _choices(call, max(map(TOLERANCE.__getitem__, halves), default=FULL_PRECISION), limit)
    found = dict(earlier)

    def restore(node: Node, value: Tensor) -> Tensor:
        if not (choice := choices.get(node)):
            return value
        restored, flips = choice.restored(value)
        if flips and (flips.objection or node not in found):
            found[node] = flips
        return restored

    run = Run(runner, call, state, restore)
    errors = Errors(run)
    return SecondRun(run, {node: _with_inputs_judged(node, flips, errors, limit) for node, flips in found.items()})


def _choices(original: OriginalRun, rounding: float, limit: float) -> dict[Node, Choice]:
    """The reference's, at each step where it chooses in the same way among the same values but for rounding."""
    own: dict[Node, Chosen] = {}
    theirs: dict[Node, Chosen] = {}

    def record(made: dict[Node, Chosen], call: Call) -> Any:
        if not is_choice(call.node):
            return call.run()
        result, found = chosen(call, rounding)
        if found:
            made[call.node] = found
        return result

    original.again(functools.partial(record, own), original.original.wide)
    original.again_as_the_reference(functools.partial(record, theirs))
    choices = {}
    for node, step in own.items():
        nearest = min(theirs.values(), key=step.distance_to, default=step)
        choices[node] = nearest.choice if step.distance_to(nearest) <= limit else step.choice
    return choices


def _with_inputs_judged(node: Node, flips: Flips, errors: Errors, limit: float) -> Flips:
    """Rare flips are near ties only if what the step reads is right but for rounding."""
    error = max(map(errors.of, node.all_input_nodes))
    if flips.objection or error <= limit or (flips.is_ranking and error < float("inf")):
        return flips
    return replace(flips, objection="what the step reads is wrong by more than rounding")
