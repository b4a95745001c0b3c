"""Finding the step at which an output's error begins."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.operator_kinds import is_cast, is_move
from splitcheck.graph.walks import reachable, writes_to
from splitcheck.stages.verify.choices import Flips
from splitcheck.stages.verify.original import OriginalRun
from splitcheck.stages.verify.simulated import SimulatedRun
from splitcheck.stages.verify.traces import LARGEST_HALF

HalfSteps = Mapping[Node, torch.dtype]
_GROWTH = 4
"""A step that multiplies the error by this much is one that makes it large."""


@dataclass(frozen=True)
class Loss:
    """Where an output's error begins, in the original."""

    node: Node
    how: str
    is_overflow: bool = False
    shown_by: Node | None = None
    """The step that makes the node's rounding large, where that is another."""


class Errors:
    """How far each value of a simulated run is from the original's."""

    def __init__(self, original: OriginalRun, simulated: SimulatedRun) -> None:
        self.peaks = original.peaks
        self.overflowed = {node for node in simulated.non_finite if original.peaks.get(node, math.inf) < math.inf}
        self._errors: dict[Node, float] = {}
        for node, wanted in original.excerpts.items():  # in running order
            matches = [
                min(expected.error_of(actual) for expected in wanted if expected.count == actual.count)
                for actual in simulated.excerpts.get(node, ())
                if any(expected.count == actual.count for expected in wanted)
            ]
            inherited = max(map(self.of, node.all_input_nodes), default=0)  # for one that lowering has merged away
            self._errors[node] = max(matches, default=inherited)
        self.in_order = list(original.excerpts)

    def of(self, node: Node) -> float:
        if node in self.overflowed:
            return math.inf
        return self._errors.get(node, 0)


def first_loss(output: Node, errors: Errors, limit: float, half_steps: HalfSteps) -> Loss:
    """The first value that is wrong, among those from which wrong values lead to the output."""

    def wrong_sources(node: Node) -> list[Node]:
        return [source for source in (*node.all_input_nodes, *writes_to(node)) if errors.of(source) > limit]

    wrong = set(reachable([output], wrong_sources))
    first = next((node for node in errors.in_order if node in wrong), output)
    if first in errors.overflowed:
        return overflow_at(first, errors)
    largest = errors.peaks.get(first, 1.0)
    source = max(first.all_input_nodes, key=errors.of, default=first)
    has_grown = errors.of(source) * _GROWTH <= errors.of(first)
    if not has_grown:
        return Loss(_last_half_step(first, errors, half_steps), "rounding has piled up past the limit by here")
    if largest < 1e-3 and first in half_steps:
        return Loss(first, f"its values are at most {largest:.2g}, where half precision has few digits")
    step = _last_half_step(_computing_step(source, errors), errors, half_steps)
    if not errors.of(source) or not nodes.is_operator(step):
        return Loss(first, "its result loses its digits")
    return Loss(step, f"its result is rounded, and {nodes.op_name(first)} makes that error large", shown_by=first)


def overflow_at(node: Node, errors: Errors) -> Loss:
    largest = errors.peaks[node]
    ending = f"and float16 ends at {LARGEST_HALF:.0f}"
    if largest > LARGEST_HALF:
        return Loss(_computing_step(node, errors), f"it reaches {largest:.3g}, {ending}", is_overflow=True)
    return Loss(node, f"a step inside it is not finite, {ending}", is_overflow=True)


def lost_choice(flips: Flips, errors: Errors, half_steps: HalfSteps) -> Loss:
    """A step that ran in float32 is not to blame for what it was given."""
    what = "picks of the ranking" if flips.is_ranking else "results of"
    how = f"{flips.count:,} of {flips.total:,} {what} {nodes.op_name(flips.node)} change, and {flips.objection}"
    step = _last_half_step(flips.node, errors, half_steps)
    return Loss(step, how if step is flips.node else f"its result is rounded, so that {how}", shown_by=flips.node)


def _computing_step(node: Node, errors: Errors) -> Node:
    """The step that computed the values which a view, a move or a cast only hands on."""
    while node.target in nodes.RELAYS or is_move(node) or is_cast(node) or "dropout" in nodes.op_name(node):
        source = max(node.all_input_nodes, key=errors.of)
        if source.op != "call_function":
            break
        node = source
    return node


def _last_half_step(node: Node, errors: Errors, half_steps: HalfSteps) -> Node:
    """The node, or else the nearest before it that ran in half precision, along the largest errors."""

    def by_error(reader: Node) -> list[Node]:
        return sorted(filter(errors.of, reader.all_input_nodes), key=errors.of, reverse=True)

    return next((step for step in reachable([node], by_error) if step in half_steps), node)
