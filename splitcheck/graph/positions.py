"""Finding the arithmetic on lengths, positions and totals. float16 counts only to 2,048, which few samples show."""

import enum
from collections.abc import Iterable, Mapping

import torch
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.flow import Flow
from splitcheck.graph.operator_kinds import BOUNDED, is_cast, is_move, is_product
from splitcheck.graph.typed import INTEGERS
from splitcheck.graph.walks import reachable

_BYTES = (torch.uint8, torch.int8)
_RANGES = nodes.packets("arange linspace")
_SUMS = nodes.packets("sum cumsum index_add index_add_ scatter_add scatter_add_")
_PLAIN_PRODUCTS = nodes.packets("matmul mm bmm einsum")
_SAMPLERS = nodes.packets("grid_sampler grid_sampler_2d grid_sampler_3d cudnn_grid_sampler")
_PERIODIC = nodes.packets("sin sin_ cos cos_ tan polar remainder fmod frac")


class _Kind(enum.IntEnum):
    """A result is of the last kind that is among its operands."""

    CONSTANT = enum.auto()
    """Truth values count as this too."""
    COUNT = enum.auto()
    SIGNAL = enum.auto()


def on_integers(flow: Flow, origins: Mapping[Node, Node]) -> set[Node]:
    """The steps that read a value which comes from integers or sizes, and those that make a position of the result.

    `origins` say what a rewritten program's nodes stand for, as it may hold bytes in a wider type.
    """
    kinds = _Kinds(flow, origins)
    layers = {node for node in kinds.readers_of_counts if is_product(node) and kinds.of[node] == _Kind.SIGNAL}
    return (kinds.readers_of_counts - layers).union(_made_into_positions(flow, kinds.readers_of_counts))


def on_state(flow: Flow) -> set[Node]:
    """The steps that update a float32 value which lasts from call to call or turn to turn, and those that read it.

    Their rounding would add up. A product, as in a recurrent layer, is none of them.
    """
    updates: set[Node] = set()
    for state, new_values in flow.carried().items():
        if nodes.dtype(state) == torch.float32:
            updates.update(flow.before(new_values, within=flow.after([state])))
    held = reachable(updates, lambda node: filter(_hands_on, flow.readers[node]))
    readers = (reader for node in held for reader in flow.readers[node] if not is_product(reader))
    return updates.union(readers, _made_into_positions(flow, updates))


def _hands_on(node: Node) -> bool:
    return not nodes.is_operator(node) or is_move(node) or is_cast(node)


def _made_into_positions(flow: Flow, starts: Iterable[Node]) -> list[Node]:
    """The ways from the starts to an index, a place to sample at or a phase. There, a large value needs every digit."""
    after = flow.after(starts)
    samplers = [node for node in after if nodes.packet(node) in _SAMPLERS and node.all_input_nodes[-1] in after]
    grids = [sampler.all_input_nodes[-1] for sampler in samplers]
    indices = [node for node in after if is_cast(node) and nodes.dtype(node) in INTEGERS]
    phases = [node for node in after if nodes.packet(node) in _PERIODIC]
    return samplers + flow.before([*grids, *indices, *phases], within=after)


class _Kinds:
    def __init__(self, flow: Flow, origins: Mapping[Node, Node]) -> None:
        self.readers_of_counts: set[Node] = set()
        self.of: dict[Node, _Kind] = {}
        self._flow = flow
        self._origins = origins
        signature = flow.program.graph_signature
        self._signals = {*signature.user_inputs, *signature.inputs_to_parameters}
        for node in flow.sources:
            self.of[node] = self._of_result(node)

    def _of_result(self, node: Node) -> _Kind:
        dtype = nodes.dtype(node)
        if dtype in (*INTEGERS, *_BYTES) and nodes.dtype(self._origins.get(node, node)) in _BYTES:
            return _Kind.SIGNAL
        if dtype in INTEGERS or isinstance(nodes.value(node), torch.SymInt | torch.SymFloat):
            return _Kind.COUNT
        if dtype == torch.bool:
            return _Kind.CONSTANT
        if node.op == "placeholder" and node not in self._flow.given:
            return _Kind.SIGNAL if node.name in self._signals else _Kind.CONSTANT
        return self._of_step(node)

    def _of_step(self, node: Node) -> _Kind:
        read = {self.of[source] for source in self._flow.sources[node]}
        is_counting = nodes.packet(node) in _RANGES or (nodes.packet(node) in _SUMS and read == {_Kind.CONSTANT})
        if is_counting:
            read.add(_Kind.COUNT)
        if _Kind.COUNT in read:
            self.readers_of_counts.add(node)
        if is_product(node) and nodes.packet(node) not in _PLAIN_PRODUCTS:
            return _Kind.SIGNAL
        kind = max(read, default=_Kind.CONSTANT)
        if kind == _Kind.COUNT and nodes.packet(node) in BOUNDED:
            return _Kind.CONSTANT
        return kind
