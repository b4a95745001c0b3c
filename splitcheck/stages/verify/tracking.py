"""Following the compiled model's run, to see how far each value has drifted from the original's, and from where."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import HALVES, Call
from splitcheck.stages.verify.habits import LARGEST_HALF
from splitcheck.stages.verify.reference import ReferenceRun, Sample, is_step, peak

MASKED = 1e30
"""A larger magnitude stands for infinity, as in an attention mask."""
_MOVES = nodes.CASTS | nodes.packets("reshape contiguous clone flatten cat stack dropout")


@dataclass(frozen=True)
class Loss:
    """Where an output's error begins."""

    node: Node
    how: str
    is_overflow: bool = False
    shown_by: Node | None = None
    """The step that makes the node's rounding large, where that is another."""


class Tracker:
    """The error of each value in the compiled model's run, by the node of the original program."""

    def __init__(self, reference: ReferenceRun, limit: float) -> None:
        self.reference, self._limit = reference, limit
        self._originals = list(nodes.walk(reference.program.graph_module))
        self._errors: dict[Node, float] = {}
        self._overflowed: set[Node] = set()
        self.ties = 0
        self.highest: tuple[float, Node] | None = None
        """The largest float16 value that is no mask."""

    def observe(self, lowered: Node, value: Any) -> Any:
        """The value to go on with: the same, or the original's choice where rounding has tipped a near tie."""
        position = nodes.origin(nodes.producer(lowered))
        if position is None or not isinstance(value, Tensor) or value.is_complex() or value.layout != torch.strided:
            return value
        node = self._originals[position]
        if value.dtype in HALVES:
            self._note_range(node, value)
        if all(nodes.origin(nodes.producer(user)) == position for user in lowered.users):
            return value  # a step on the way to the node's result
        value = self._untipped(node, value)
        alike = [sample for sample in self.reference.samples.get(node, ()) if sample.shape == tuple(value.shape)]
        if alike:
            values = Sample.of(value).values
            self._errors[node] = min(_relative(sample.values, values) for sample in alike)
        return value

    def has_overflowed_into(self, call: Call) -> bool:
        """Whether a call reads NaN or infinity after an overflow, so that nothing it gives is its own fault."""
        floats = [value for value in tree_leaves(call.args) if isinstance(value, Tensor) and value.is_floating_point()]
        return bool(self._overflowed) and not all(value.isfinite().all() for value in floats)

    def _note_range(self, node: Node, value: Tensor) -> None:
        largest = peak(value)
        if not math.isfinite(largest) and self.reference.peaks.get(node, math.inf) < MASKED:
            self._overflowed.add(node)
        elif value.dtype == torch.float16 and (self.highest or (0,))[0] < largest < 0.95 * LARGEST_HALF:
            self.highest = largest, node

    def _untipped(self, node: Node, value: Tensor) -> Tensor:
        """Of a node's several results, the value is taken to be the one that it is most like."""
        alike = [
            choice
            for choice in self.reference.choices.get(node, ())
            if choice.shape == value.shape and choice.is_floating_point() == value.is_floating_point()
        ]
        choice = min(alike, key=lambda other: int((other != value).sum()), default=None)
        if choice is None or torch.equal(choice, value.to(choice.dtype)) or not self._reads_but_rounding(node):
            return value
        moved = (choice - value).abs() > self._limit * choice.abs() if choice.is_floating_point() else choice != value
        self.ties += int(moved.sum())
        return choice.to(value.dtype, copy=True)

    def _reads_but_rounding(self, node: Node) -> bool:
        """Whether the node's inputs are the original's but for rounding, which for a step must be well under one."""
        for source in node.all_input_nodes:
            error, sizes = self.error(source), [sample.size for sample in self.reference.samples.get(source, ())]
            if error > self._limit or (is_step(node) and error * max(sizes, default=0) > 0.25):
                return False
        return True

    def error(self, node: Node) -> float:
        """The relative error of a node's result. One that lowering has merged away has that of its inputs."""
        pending = [node]
        while pending:
            last = pending[-1]
            missing = [] if last in self._errors else [x for x in last.all_input_nodes if x not in self._errors]
            pending += missing
            if not missing:
                inherited = max((self._errors.get(source, 0) for source in last.all_input_nodes), default=0)
                self._errors.setdefault(pending.pop(), inherited)
        return math.inf if node in self._overflowed else self._errors[node]

    def loss(self, output: Node, limit: float) -> Loss:
        """The first value that is wrong, among those from which wrong values lead to the output."""
        wrong = {output}
        for node in reversed(self.reference.program.graph.nodes):
            if node in wrong:
                wrong.update(source for source in node.all_input_nodes if self.error(source) > limit)
        first = next(node for node in self._originals if node in wrong)
        largest = self.reference.peaks.get(first, 1.0)
        if first in self._overflowed:
            grown = self._rounding_step(first) if largest > LARGEST_HALF else first
            how = f"it reaches {largest:.3g}" if largest > LARGEST_HALF else "a step inside it is not finite"
            return Loss(grown, f"{how}, and float16 ends at {LARGEST_HALF:.0f}", is_overflow=True)
        source = max(first.all_input_nodes, key=self.error, default=first)
        if largest < 1e-3 and self.reference.wide and self.error(source) * 4 < self.error(first):
            return Loss(first, f"its values are at most {largest:.2g}, where half precision has few digits")
        if self.error(source) * 4 > self.error(first):
            return Loss(first, "rounding has piled up past the limit by here")
        step = self._rounding_step(source)
        if not self.error(source) or not nodes.is_operator(step):
            return Loss(first, "its result loses its digits")
        return Loss(step, f"its result is rounded, and {nodes.op_name(first)} makes that error large", shown_by=first)

    def _rounding_step(self, node: Node) -> Node:
        """The step that computed the values which a view or a move only hands on."""
        while node.target in nodes.RELAYS or nodes.packet(node) in _MOVES or getattr(node.target, "is_view", False):
            source = max(node.all_input_nodes, key=self.error)
            if source.op != "call_function":
                break
            node = source
        return node


def _relative(expected: Tensor, actual: Tensor) -> float:
    judged = expected.abs() < MASKED
    error = float((actual - expected)[judged].norm() / expected[judged].norm().clamp(min=1e-300))
    return math.inf if math.isnan(error) else error
