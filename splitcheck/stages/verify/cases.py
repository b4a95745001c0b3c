"""The inputs that a model is tried on. `verify` and `fix` take theirs from here alone. Listing them runs nothing."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from splitcheck.core.attempts import Progress, no_progress
from splitcheck.core.jobs import Options
from splitcheck.graph import dimensions, nodes
from splitcheck.graph.archive.load import Model
from splitcheck.graph.execution import inputs as made_up
from splitcheck.graph.execution.cpu_kernels import Call, CannotRun
from splitcheck.graph.execution.inputs import Symbols
from splitcheck.graph.execution.samples import read_samples
from splitcheck.stages.verify.sizes import SizePlan
from splitcheck.toolchain.call.ranges import Ranges

_QUIETER = 1000
_TOWARDS_A_BRANCH = (-1, 1 / 2, 2, 1 / 4, 4, 1 / 16, 16, 1 / 256, 256, 1 / 4096, 4096)
"""A branch is often meant for louder or quieter values. So the nearest input that takes it comes before forcing it."""
_WIDE_RANGE = (-300.0, 600.0)
"""It reaches the wrap of uint8 from both sides, which samples seldom do."""


class Branch(NamedTuple):
    cond: Node
    is_first: bool

    @property
    def end(self) -> Node:
        """Its last operator, which runs only if the branch is taken."""
        graph = nodes.branches(self.cond)[0 if self.is_first else 1].graph
        return next((node for node in reversed(graph.nodes) if node.op == "call_function"), self.cond)


def branches_in(model: Model, steps: Callable[[GraphModule], Iterable[Node]]) -> list[Branch]:
    """Among some steps of the model, and of its reference."""
    programs = [model.program, model.reference.program] if model.reference else [model.program]
    graph = (node for program in programs for node in steps(program.graph_module))
    conds = (node for node in graph if node.target is torch.ops.higher_order.cond)
    return [Branch(cond, is_first) for cond in conds for is_first in (True, False)]


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    inputs: list[Any]
    is_made_up: bool = False
    """The original may refuse it, which is then no fault."""
    forced: Branch | None = None
    is_repeat: bool = False
    """It has been judged already, and is run only to see which branch it takes."""

    def steered(self, call: Call, original: Node | None) -> Call:
        if self.forced and call.target is torch.ops.higher_order.cond and original is self.forced.cond:
            return replace(call, args=(self.forced.is_first, *call.args[1:]))
        return call


class Run(Protocol):
    @property
    def visited(self) -> Collection[Node]:
        """The original's nodes that ran."""


R = TypeVar("R", bound=Run)


@dataclass(frozen=True)
class Promise:
    """Something that is to be covered, with the cases that would do so, the most realistic first."""

    name: str
    cases: Iterable[Case]
    branch: Branch | None = None
    if_refused: str | None = None
    """A note, for when the original refuses every case of this name."""

    def kept(self, run_original: Callable[[Case], R | None]) -> R | None:
        """The original's run on the first case that it accepts. Raises `CannotRun` where it refuses a real one."""
        for case in self.cases:
            try:
                run = run_original(case)
            except CannotRun:
                if not case.is_made_up:
                    raise
                continue
            if run and (self.branch is None or self.branch.end in run.visited):
                return None if case.is_repeat else run
        return None


class Cases:
    def __init__(self, model: Model, options: Options, ranges: Ranges, progress: Progress = no_progress) -> None:
        self.plan = SizePlan(model.program, ranges)
        self._model = model
        self._program = model.program
        self._options = options
        self._progress = progress
        twins = model.reference.twins.values() if model.reference else ()
        outermost = branches_in(model, lambda module: module.graph.nodes)
        self._branches = [branch for branch in outermost if branch.cond not in twins]

    def promised(self, with_quiet_input: bool = False, with_wide_input: bool = False) -> Iterator[Promise]:
        """`fix` asks for the two more, since it must find a cure or a fault that no sample shows."""
        if self._options.inputs:
            yield from self._of_given_samples(with_quiet_input, with_wide_input)
            return
        exported = made_up.exported_sample(self._model, self._options)
        if not exported:
            seeded = self._seeded(made_up.chosen_sizes(self._model, self._options))
            sample = Case("seeded inputs", seeded)
            yield Promise(sample.name, [*self._variants(sample.name, seeded), sample])
        else:
            sample = Case("the exported sample", exported)
            yield Promise(sample.name, [sample])
        samples = [sample.inputs]
        if exported and (varied := made_up.with_random_values(self._program, exported, self._options.seed)):
            note = "A sample is constant, and the model refuses seeded inputs. Give real ones with --inputs."
            yield Promise("seeded inputs", [Case("seeded inputs", varied, is_made_up=True)], if_refused=note)
            samples.insert(0, varied)
        yield from self._more(samples[0], with_quiet_input, with_wide_input)
        yield from self._made_from(samples, "")

    def _of_given_samples(self, with_quiet_input: bool, with_wide_input: bool) -> Iterator[Promise]:
        """Only one is held at a time. So those that further cases are made from are read again."""
        paths = self._options.inputs
        ranked = []
        for number, (path, sample) in enumerate(zip(paths, read_samples(paths, self._program), strict=True), 1):
            self._progress(f"verifying sample {number:,} of {len(paths):,}")
            ranked.append((_loudness(sample.inputs), sample.name, path))
            yield Promise(sample.name, [Case(sample.name, sample.inputs)])
        for position, (_, name, path) in enumerate(sorted(ranked, reverse=True)[: self.plan.affordable_samples]):
            inputs = next(read_samples([path], self._program)).inputs
            if position == 0:
                yield from self._more(inputs, with_quiet_input, with_wide_input)
            yield from self._made_from([inputs], f", from {name}" if len(paths) > 1 else "")

    def _more(self, inputs: list[Any], with_quiet_input: bool, with_wide_input: bool) -> Iterator[Promise]:
        cases = []
        if with_quiet_input:
            cases.append(Case(f"inputs {_QUIETER:,} times quieter", _scaled(inputs, 1 / _QUIETER), is_made_up=True))
        if with_wide_input:
            sizes = dimensions.symbols_of(inputs, self._program)
            wide = made_up.seeded_inputs(self._program, self._options.seed, sizes, _WIDE_RANGE)
            cases.append(Case("seeded inputs of a wide range", wide, is_made_up=True))
        return (Promise(case.name, [case]) for case in cases)

    def _made_from(self, samples: list[list[Any]], origin: str) -> Iterator[Promise]:
        """Other sizes and branches. `samples` have the same sizes, and a later one serves where the first fails."""
        own = dimensions.symbols_of(samples[0], self._program)
        yield from self._through_branches(samples, origin)
        for sizes in self.plan.other_than(own):
            name = self.plan.name(sizes) + origin
            self._progress(f"verifying at {name}")
            nearer = (sizes, *self.plan.nearer(sizes, own))
            cases = (case for other in nearer for case in self._at(other, samples, origin))
            note = f"The original itself fails at {self.plan.name(sizes)}, on inputs made from the sample."
            yield Promise(name, cases, if_refused=note)
            stretched = [made_up.stretched(self._program, sample, sizes) for sample in samples if self._branches]
            yield from self._through_branches(stretched, f" at {name}")

    def _through_branches(self, samples: list[list[Any]], where: str) -> Iterator[Promise]:
        for branch in self._branches:
            is_own = branch.cond.graph is self._program.graph
            whose = branch.cond.name if is_own else f"the reference's {branch.cond.name}"
            name = f"the {'first' if branch.is_first else 'second'} branch of {whose}{where}"
            forced = [Case(f"{name}, forced", sample, is_made_up=True, forced=branch) for sample in samples if is_own]
            yield Promise(name, itertools.chain(_rescaled(name, samples), forced), branch)

    def _at(self, sizes: Symbols, samples: list[list[Any]], origin: str) -> Iterator[Case]:
        name = self.plan.name(sizes) + origin
        for sample in samples:
            yield from self._variants(name, made_up.stretched(self._program, sample, sizes))
        yield Case(name, self._seeded(sizes), is_made_up=True)

    def _variants(self, name: str, inputs: list[Any]) -> Iterator[Case]:
        yield Case(name, inputs, is_made_up=True)
        if any(isinstance(value, Tensor) and value.dtype in (torch.int32, torch.int64) for value in inputs):
            yield Case(name, made_up.with_distinct_indices(self._program, inputs), is_made_up=True)

    def _seeded(self, sizes: Symbols) -> list[Any]:
        return made_up.seeded_inputs(self._program, self._options.seed, sizes)


def _rescaled(name: str, samples: list[list[Any]]) -> Iterator[Case]:
    for sample in samples:
        yield Case(name, sample, is_made_up=True, is_repeat=True)
    for factor in _TOWARDS_A_BRANCH:
        yield Case(f"{name}, on the inputs times {factor:.3g}", _scaled(samples[0], factor), is_made_up=True)


def _scaled(inputs: list[Any], factor: float) -> list[Any]:
    return [value * factor if isinstance(value, Tensor) and value.is_floating_point() else value for value in inputs]


def _loudness(inputs: list[Any]) -> tuple[float, int]:
    """The largest mean square of an input. The number of values decides between equals."""
    tensors = [value for value in inputs if isinstance(value, Tensor) and value.numel()]
    signals = [tensor for tensor in tensors if tensor.is_floating_point() or tensor.dtype == torch.uint8]
    powers = [float(signal.float().nan_to_num(0, 0, 0).square().mean()) for signal in signals]
    return max(powers, default=0), sum(tensor.numel() for tensor in tensors)
