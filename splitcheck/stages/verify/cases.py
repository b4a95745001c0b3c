"""The inputs that a model is tried on. `verify` and `fix` take theirs from here alone."""

from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Protocol, TypeVar

import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.core.attempts import Progress
from splitcheck.core.jobs import Options
from splitcheck.graph import dimensions, nodes
from splitcheck.graph.archive.load import Model
from splitcheck.graph.execution import inputs as made_up
from splitcheck.graph.execution.cpu_kernels import Call
from splitcheck.graph.execution.inputs import Symbols
from splitcheck.graph.execution.on_host import CannotRun
from splitcheck.graph.execution.samples import read_samples
from splitcheck.stages.verify.sizes import SizePlan
from splitcheck.toolchain.call.ranges import Ranges

_QUIETER = 1000
_WIDE_RANGE = (-300.0, 600.0)
"""It reaches the wrap of uint8 from both sides, which samples seldom do."""


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    inputs: list[Any]
    is_optional: bool = False
    """We made it up beside the real samples. Where it can prove nothing, it is left out."""
    checks_operators: bool = False
    """It can show a fault in a single operator that no earlier case could."""
    forced: Mapping[Node, bool] = field(default_factory=dict)
    """For a `cond` of the original: whether it is made to take its first branch."""

    def steered(self, call: Call, original: Node | None) -> Call:
        if call.target is torch.ops.higher_order.cond and original is not None and original in self.forced:
            return replace(call, args=(self.forced[original], *call.args[1:]))
        return call


class Unsuitable(Exception):
    """The original runs on an optional case, and its outputs would prove nothing."""


class Run(Protocol):
    @property
    def visited(self) -> Collection[Node]:
        """The original's nodes that ran."""


R = TypeVar("R", bound=Run)


class Schedule(Generic[R]):
    """Runs the original on one case after another."""

    def __init__(
        self, model: Model, options: Options, ranges: Ranges, run: Callable[[Case], R], progress: Progress
    ) -> None:
        self._model = model
        self._program = model.program
        self._options = options
        self._plan = SizePlan(model.program, ranges)
        self._run_original = run
        self._progress = progress
        self._visited: set[Node] = set()
        self._sizes_run: list[Symbols] = []
        self.notes: list[str] = []
        self.stopped: list[tuple[Case, CannotRun]] = []
        """The real samples on which the original does not run."""

    def runs(self, with_quiet_input: bool = False, with_wide_input: bool = False) -> Iterator[R]:
        """`fix` asks for the two more, since it must find a cure or a fault that no sample shows."""
        loudest = yield from self._samples()
        if loudest is None:
            return
        if not self._options.inputs:
            loudest = yield from self._with_random_values(loudest)
        if with_quiet_input:
            quiet = [value / _QUIETER if _is_float(value) else value for value in loudest]
            yield from self._first_that_runs([Case(f"inputs {_QUIETER:,} times quieter", quiet, is_optional=True)])
        if with_wide_input:
            sizes = dimensions.symbols_of(loudest, self._program)
            wide = made_up.seeded_inputs(self._program, self._options.seed, sizes, _WIDE_RANGE)
            yield from self._first_that_runs([Case("seeded inputs of a wide range", wide, is_optional=True)])
        yield from self._other_sizes(loudest)
        if untaken := self._untaken_branches(self._program.graph.nodes):
            name = "the branch that the inputs do not take"
            yield from self._first_that_runs([Case(name, loudest, True, checks_operators=True, forced=untaken)])

    @property
    def sizes(self) -> tuple[str, ...]:
        """How much of each range has run so far."""
        return tuple(self._plan.covered(self._sizes_run))

    @property
    def unvisited(self) -> list[Node]:
        """Each `cond`, at any depth, with a branch that has not run so far."""
        return list(self._untaken_branches(nodes.walk(self._program.graph_module)))

    def _samples(self) -> Generator[R, None, list[Any] | None]:
        """Returns the loudest that ran, from which the other cases are made whatever the order of the samples."""
        paths = self._options.inputs
        if not paths:
            return (yield from self._own_sample())
        loudest: list[Any] | None = None
        for number, sample in enumerate(read_samples(paths, self._program), 1):
            self._progress(f"verifying sample {number:,} of {len(paths):,}")
            inputs = yield from self._real(Case(sample.name, sample.inputs, checks_operators=loudest is None))
            if inputs is not None and (loudest is None or _loudness(inputs) > _loudness(loudest)):
                loudest = inputs
        return loudest

    def _own_sample(self) -> Generator[R, None, list[Any] | None]:
        if exported := made_up.exported_sample(self._model, self._options):
            return (yield from self._real(Case("the exported sample", exported, checks_operators=True)))
        sizes = made_up.chosen_sizes(self._model, self._options)
        seeded = made_up.seeded_inputs(self._program, self._options.seed, sizes)
        case = Case("seeded inputs", seeded, checks_operators=True)
        attempts = (seeded, made_up.with_distinct_indices(self._program, seeded))
        if suitable := (yield from self._first_that_runs(replace(case, inputs=x, is_optional=True) for x in attempts)):
            return suitable.inputs
        return (yield from self._real(case))  # there is no other, so what stops it is the verdict

    def _real(self, case: Case) -> Generator[R, None, list[Any] | None]:
        try:
            run = self._run(case)
        except CannotRun as error:
            self.stopped.append((replace(case, inputs=[]), error.with_traceback(None)))
            return None
        yield run
        return case.inputs

    def _with_random_values(self, sample: list[Any]) -> Generator[R, None, list[Any]]:
        seeded = made_up.with_random_values(self._program, sample, self._options.seed)
        if seeded is None:
            return sample
        if (yield from self._first_that_runs([Case("seeded inputs", seeded, True, checks_operators=True)])):
            self.notes.append("A sample is constant or not finite, so seeded inputs were tried too.")
            return seeded
        self.notes.append("A sample is constant, and the model refuses seeded inputs. Give real ones with --inputs.")
        return sample

    def _other_sizes(self, inputs: list[Any]) -> Iterator[R]:
        sample = dimensions.symbols_of(inputs, self._program)
        if not sample:
            return
        for sizes in (self._plan.lowest, *self._plan.largest(sample)):
            yield from self._at_or_near(sizes, inputs)
        has_grown = any(sizes[symbol] > sample[symbol] for sizes in self._sizes_run for symbol in sample)
        neighbour = self._plan.next_to(sample)
        if neighbour not in self._sizes_run and not (has_grown and self._plan.varies_only_the_batch):
            yield from self._first_that_runs(self._cases_at(neighbour, inputs))

    def _at_or_near(self, sizes: Symbols, inputs: list[Any]) -> Iterator[R]:
        if sizes in self._sizes_run or (yield from self._first_that_runs(self._cases_at(sizes, inputs))):
            return
        self.notes.append(f"The original itself fails at {self._plan.name(sizes)}, on inputs made from the sample.")
        nearer = self._plan.nearer(sizes, dimensions.symbols_of(inputs, self._program))
        untried = (other for other in nearer if other != sizes and other not in self._sizes_run)
        yield from self._first_that_runs(case for other in untried for case in self._cases_at(other, inputs))

    def _cases_at(self, sizes: Symbols, inputs: list[Any]) -> Iterator[Case]:
        """The most realistic first."""
        name = self._plan.name(sizes)
        self._progress(f"verifying at {name}")
        stretched = made_up.stretched(self._program, inputs, sizes)
        yield Case(name, stretched, is_optional=True)
        if any(isinstance(value, Tensor) and value.dtype in (torch.int32, torch.int64) for value in inputs):
            yield Case(name, made_up.with_distinct_indices(self._program, stretched), is_optional=True)
        yield Case(name, made_up.seeded_inputs(self._program, self._options.seed, sizes), is_optional=True)

    def _first_that_runs(self, alternatives: Iterable[Case]) -> Generator[R, None, Case | None]:
        for case in alternatives:
            try:
                run = self._run(case)
            except (CannotRun, Unsuitable):
                continue
            yield run
            return case
        return None

    def _run(self, case: Case) -> R:
        run = self._run_original(case)
        self._visited.update(run.visited)
        sizes = dimensions.symbols_of(case.inputs, self._program)
        if sizes not in self._sizes_run:
            self._sizes_run.append(sizes)
        return run

    def _untaken_branches(self, graph: Iterable[Node]) -> dict[Node, bool]:
        """Each `cond` with a branch that has not run, and whether that branch is the first."""
        untaken = {}
        for node in graph:
            if node.target is not torch.ops.higher_order.cond:
                continue
            for index, branch in enumerate(nodes.branches(node)):
                operators = list(filter(nodes.is_operator, branch.graph.nodes))
                if operators and self._visited.isdisjoint(operators):
                    untaken[node] = index == 0
        return untaken


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _loudness(inputs: list[Any]) -> tuple[float, int]:
    """The largest mean square of an input. The number of values decides between equals."""
    tensors = [value for value in inputs if isinstance(value, Tensor) and value.numel()]
    signals = [tensor for tensor in tensors if tensor.is_floating_point() or tensor.dtype == torch.uint8]
    powers = [float(signal.float().nan_to_num(0, 0, 0).square().mean()) for signal in signals]
    return max(powers, default=0), sum(tensor.numel() for tensor in tensors)
