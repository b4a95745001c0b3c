"""The sizes to verify at: both ends of each range, as far as a fixed budget reaches."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch.export import ExportedProgram

from splitcheck.graph import nodes
from splitcheck.graph.cost import Cost
from splitcheck.graph.dimensions import Dimension, dynamic_dimensions
from splitcheck.graph.execution.inputs import Symbols
from splitcheck.toolchain.call.ranges import Ranges

MOST_OPERATIONS = 10**11
MOST_BYTES = 2**30
"""For one run of the original. Neither depends on the machine, so that the verdict does not."""
_OPERATIONS_PER_ELEMENT = 50
"""Writing a value takes about as long as this many multiplications inside a product."""
_BISECTIONS = 12


class SizePlan:
    def __init__(self, program: ExportedProgram, ranges: Ranges) -> None:
        self._program = program
        self._ranges = ranges
        self._dimensions: dict[str, Dimension] = {}
        """One for each symbol."""
        for name, dimension in dynamic_dimensions(program).items():
            if all(dimension.symbol != other.symbol for other in self._dimensions.values()):
                self._dimensions[name] = dimension
        self.lowest, self.highest = ranges.ends

    def largest(self, sample: Symbols) -> Iterator[Symbols]:
        """Every dimension at its top. If that is too costly, all as far as they go together, and then each alone."""
        together = self._within_budget(sample, self.highest)
        yield together
        if together == self.highest or len(sample) == 1:
            return
        for symbol in sample:
            start = {**self.lowest, symbol: sample[symbol]}
            alone = self._within_budget(start, {**start, symbol: self.highest[symbol]})
            if alone[symbol] > together[symbol]:
                yield alone

    def next_to(self, sample: Symbols) -> Symbols:
        """One step on, since an odd size can pad or round otherwise than an even one."""
        return {
            symbol: value + 1 if value < self.highest[symbol] else max(value - 1, self.lowest[symbol])
            for symbol, value in sample.items()
        }

    def nearer(self, sizes: Symbols, sample: Symbols) -> Iterator[Symbols]:
        """Sizes on the way back to the sample's, for a model that fails at `sizes`. It may need a multiple."""
        multiples = {symbol: _multiple_towards(value, sample[symbol]) for symbol, value in sizes.items()}
        for _ in range(4):
            if multiples != sample:
                yield multiples
            multiples = {symbol: _halfway_back(value, sample[symbol]) for symbol, value in multiples.items()}

    @property
    def varies_only_the_batch(self) -> bool:
        inputs = nodes.user_inputs(self._program)
        return all(list(sizes) == [0] and nodes.value(node).ndim > 1 for node in inputs if (sizes := _axes(node)))

    def name(self, sizes: Symbols) -> str:
        return ", ".join(f"{name}={own.size_for(sizes[own.symbol])}" for name, own in self._dimensions.items())

    def covered(self, run: list[Symbols]) -> Iterator[str]:
        """For each dimension, in words: how much of its range these sizes span."""
        if not run:
            return
        for name, dimension in self._dimensions.items():
            values = [sizes[dimension.symbol] for sizes in run]
            least, most = (dimension.size_for(extreme(values)) for extreme in (min, max))
            lowest, highest = self._ranges.built_for(name)
            span = f"{name} from {least:,} to {most:,}"
            yield span if least <= lowest and most >= highest else f"{span} (its range is {lowest:,} to {highest:,})"

    def _within_budget(self, start: Symbols, goal: Symbols) -> Symbols:
        """The goal, or the furthest sizes on the way there that the budget allows."""
        if self._is_affordable(goal):
            return goal
        affordable = 0.0
        too_far = 1.0
        for _ in range(_BISECTIONS):
            middle = (affordable + too_far) / 2
            if self._is_affordable(_between(start, goal, middle)):
                affordable = middle
            else:
                too_far = middle
        return _between(start, goal, affordable)

    def _is_affordable(self, sizes: Symbols) -> bool:
        cost = Cost(sizes)
        steps = [node for node in nodes.walk(self._program.graph_module) if not nodes.is_view_or_write(node)]
        operators = filter(nodes.is_operator, steps)
        work = sum(cost.operations(node) + _OPERATIONS_PER_ELEMENT * cost.elements(node) for node in operators)
        return work <= MOST_OPERATIONS and cost.peak_bytes(self._program.graph_module) <= MOST_BYTES


def _axes(node: Any) -> Mapping[int, Any]:
    if not nodes.tensors(node):
        return {}
    return nodes.dynamic_sizes(node)


def _between(start: Symbols, goal: Symbols, share: float) -> Symbols:
    """Geometrically, since a range can span many orders of magnitude."""
    return {symbol: round(max(value, 1) ** (1 - share) * goal[symbol] ** share) for symbol, value in start.items()}


def _multiple_towards(size: int, sample: int) -> int:
    """The nearest that is the sample's size times a whole number, or divided by a power of two."""
    if size >= sample:
        return size - size % max(sample, 1)
    while sample % 2 == 0 and sample // 2 >= size:
        sample //= 2
    return sample


def _halfway_back(size: int, sample: int) -> int:
    if size >= sample:
        return _multiple_towards(max(size // 2, sample), sample)
    return min(size * 2, sample)
