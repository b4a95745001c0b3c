"""What is compared after a call: the outputs, and the inputs and buffers that the model writes to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.export.graph_signature import OutputKind
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from splitcheck.core.jobs import EVERY_OUTPUT
from splitcheck.errors import UsageError, suggestion
from splitcheck.graph import nodes
from splitcheck.graph.execution.on_host import Outcome, State
from splitcheck.graph.interface import output_names
from splitcheck.graph.operator_kinds import is_cast, is_move, is_pointwise, is_ranking
from splitcheck.graph.walks import first_writer, reachable, upstream_of
from splitcheck.stages.verify.subject import Subject
from splitcheck.toolchain.partitioning.lower import coarsest_half

LIMITS = {torch.float16: 0.01, torch.bfloat16: 0.05, None: 0.001}
"""On the relative error of an output, by the half-precision type that it is computed in."""


@dataclass(frozen=True, eq=False)
class Watched:
    """One output, or one input or buffer that the model may write to."""

    name: str
    node: Node
    """The original's node that gives it."""
    upstream: set[Node]
    half: torch.dtype | None
    """The coarsest half-precision type on the way to it."""
    own_limit: float | None
    """The user's. Nothing excuses an error beyond it."""

    @property
    def is_always_empty(self) -> bool:
        """Its shape is then all that there is to check."""
        return any(0 in tensor.shape for tensor in nodes.tensors(self.node))

    @property
    def limit(self) -> float:
        if self.own_limit is None:
            return LIMITS[self.half]
        return self.own_limit


class Outputs:
    def __init__(self, subject: Subject, own_limits: Sequence[tuple[str, float]]) -> None:
        self._subject = subject
        program = subject.model.program
        self._program = program
        self.inputs = nodes.user_inputs(program)
        self._own_limits = {_plain(name): limit for name, limit in own_limits}
        results = tree_leaves(program.graph.output_node().args[0])
        specs = program.graph_signature.output_specs
        self._makers = [node for spec, node in zip(specs, results, strict=True) if spec.kind == OutputKind.USER_OUTPUT]
        self._names = list(output_names(program.call_spec.out_spec))
        placeholders = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
        self._buffers = {name: placeholders[own] for own, name in program.graph_signature.inputs_to_buffers.items()}
        self._new_values = {spec.target: node for spec, node in zip(specs, results, strict=True) if spec.target}
        self._watched: dict[str, Watched] = {}
        self._check_names([name for name, _ in own_limits])

    def pairs(self, inputs: list[Any], expected: Outcome, actual: Outcome) -> Iterator[tuple[Watched, Any, Any]]:
        """Each with the original's value and the compiled model's."""
        for name, node, wanted, value in zip(self._names, self._makers, expected.outputs, actual.outputs, strict=False):
            if isinstance(node, Node) and isinstance(wanted, Tensor | int | float):
                yield self._watch(name, node), wanted, value
        for node, before, wanted, value in zip(self.inputs, inputs, expected.inputs, actual.inputs, strict=True):
            if _has_changed(before, wanted) or _has_changed(before, value):
                yield self._watch(f"input {node.name}", self._writer(node, node.name)), wanted, value
        for name in dict.fromkeys([*self.state_after(expected), *actual.buffers]):
            if name in self._buffers:
                watched = self._watch(f"buffer {name}", self._writer(self._buffers[name], name))
                yield watched, expected.buffers[name], actual.buffers.get(name, self._initial(name))

    def state_after(self, outcome: Outcome) -> State:
        """The buffers that are no longer as the file has them."""
        return {name: value for name, value in outcome.buffers.items() if _has_changed(self._initial(name), value)}

    def _initial(self, buffer: str) -> Any:
        if buffer in self._program.state_dict:
            return self._program.state_dict[buffer]
        return self._program.constants[buffer]

    def _writer(self, written: Node, name: str) -> Node:
        return self._new_values.get(name) or first_writer(written)

    def _watch(self, name: str, node: Node) -> Watched:
        if name not in self._watched:
            upstream = upstream_of(node)
            half = coarsest_half(map(self._subject.half_steps.get, upstream))
            own_limit = self._own_limits.get(_plain(name), self._own_limits.get(EVERY_OUTPUT))
            self._watched[name] = Watched(name, node, upstream, half, own_limit)
        return self._watched[name]

    def _check_names(self, names: list[str]) -> None:
        """A misspelt name would limit nothing."""
        written = [f"buffer {name}" for name in self._buffers]
        written += [f"input {node.name}" for node in self.inputs]
        known = {EVERY_OUTPUT, *map(_plain, (*self._names, *written))}
        for name in names:
            if _plain(name) not in known:
                raise UsageError(f"There is a limit for '{name}', which is no output.{suggestion(name, self._names)}")


def _plain(name: str) -> str:
    """As a config's keys are read."""
    return name.strip().lower().replace("-", "_")


def _has_changed(before: Any, after: Any) -> bool:
    if not isinstance(before, Tensor) or before.layout != torch.strided:
        return False
    before = before.to(after.device, after.dtype)
    return not torch.equal(before, after) and not torch.allclose(before, after, 0, 0, equal_nan=True)


def is_quantity(node: Node, inputs: Sequence[Node]) -> bool:
    """For integers: whether they are measured, as pixel positions are. Any others must be exact."""
    return any(_is_measured(origin, inputs) for origin in _origins(node, through_arithmetic=True))


def holds_positions(node: Node) -> bool:
    """For floats: whether they are a ranking's indices, which were only cast."""
    origins = _origins(node, through_arithmetic=False)
    return all(is_ranking(nodes.producer(origin)) and not nodes.is_float(origin) for origin in origins)


def _origins(node: Node, through_arithmetic: bool) -> list[Node]:
    """Where a node's values were made, before they were moved or cast."""

    def sources(reader: Node) -> list[Node]:
        producer = nodes.producer(reader)
        if producer.target in nodes.REGIONS and reader is not producer:
            returned = tree_leaves(nodes.branches(producer)[0].graph.output_node().args[0])
            return [returned[reader.args[1]]]  # type: ignore[index]
        if nodes.dtype(reader) == torch.bool:
            return []
        if is_move(producer) or is_cast(producer) or nodes.packet(producer) is nodes.aten.item:
            return [source for source in tree_leaves(producer.args[0]) if isinstance(source, Node)]
        if through_arithmetic and is_pointwise(producer):
            return producer.all_input_nodes
        return []

    return [found for found in reachable([node], sources) if not sources(found)]


def _is_measured(origin: Node, inputs: Sequence[Node]) -> bool:
    is_signal = nodes.is_float(origin) or nodes.dtype(origin) == torch.uint8
    if origin.op == "placeholder":
        is_weight = origin not in inputs and all(origin.graph is given.graph for given in inputs)
        return is_signal and not is_weight
    return is_signal and bool(nodes.tensors(*origin.all_input_nodes))
