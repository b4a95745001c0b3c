"""The sizes to verify at: both ends of each range, as far as a fixed budget reaches."""

from collections.abc import Iterator, Sequence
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

    def other_than(self, sample: Symbols) -> list[Symbols]:
        """Both ends of the ranges, and the size next to the sample's."""
        wanted = [self.lowest, *self._largest(sample), self._next_to(sample)]
        return [sizes for at, sizes in enumerate(wanted) if sample and sizes not in (sample, *wanted[:at])]

    @property
    def affordable_samples(self) -> int:
        """How many samples can be stretched to the top of the ranges, within the budget of one."""
        return max(MOST_OPERATIONS // max(self._work(self.highest), 1), 1)

    def _largest(self, sample: Symbols) -> Iterator[Symbols]:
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

    def _next_to(self, sample: Symbols) -> Symbols:
        """An odd size can pad or round otherwise than an even one, and a square hides which side is which."""
        sizes: dict[Any, int] = {}
        for symbol, value in sample.items():
            near = (value + step for step in (1, -1, 3, -3, 2, -2))
            allowed = (size for size in near if self.lowest[symbol] <= size <= self.highest[symbol])
            sizes[symbol] = next((size for size in allowed if size not in sizes.values()), value)
        return sizes

    def nearer(self, sizes: Symbols, sample: Symbols) -> Iterator[Symbols]:
        """Sizes on the way back to the sample's, for a model that fails at `sizes`. It may need a multiple."""
        multiples = {symbol: _multiple_towards(value, sample[symbol]) for symbol, value in sizes.items()}
        for _ in range(4):
            if multiples not in (sample, sizes):
                yield multiples
            multiples = {symbol: _halfway_back(value, sample[symbol]) for symbol, value in multiples.items()}

    def name(self, sizes: Symbols) -> str:
        return ", ".join(f"{name}={own.size_for(sizes[own.symbol])}" for name, own in self._dimensions.items())

    def covered(self, passed: Sequence[Symbols], have_all_passed: bool) -> Iterator[str]:
        """For each dimension, in words. Only where no case has failed do the sizes speak for those between them."""
        for name, dimension in self._dimensions.items() if passed else ():
            values = sorted({dimension.size_for(sizes[dimension.symbol]) for sizes in passed})
            lowest, highest = self._ranges.built_for(name)
            if have_all_passed:
                span = f"{name} from {values[0]:,} to {values[-1]:,}"
            else:
                span = f"{name} only at {', '.join(map(str, values))}"
            is_whole = have_all_passed and values[0] <= lowest and values[-1] >= highest
            yield span if is_whole else f"{span} (its range is {lowest:,} to {highest:,})"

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
        return self._work(sizes) <= MOST_OPERATIONS and Cost(sizes).peak_bytes(self._program.graph_module) <= MOST_BYTES

    def _work(self, sizes: Symbols) -> int:
        cost = Cost(sizes)
        steps = [node for node in nodes.walk(self._program.graph_module) if not nodes.is_view_or_write(node)]
        operators = filter(nodes.is_operator, steps)
        return sum(cost.operations(node) + _OPERATIONS_PER_ELEMENT * cost.elements(node) for node in operators)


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
