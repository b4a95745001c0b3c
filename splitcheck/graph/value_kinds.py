"""Whether a node's values are quantities, which rounding may move, or positions, which must be exact."""

from collections.abc import Sequence

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from splitcheck.graph import nodes
from splitcheck.graph.operator_kinds import is_cast, is_move, is_pointwise, is_ranking
from splitcheck.graph.walks import reachable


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
        is_weight = origin not in inputs and any(origin.graph is given.graph for given in inputs)
        return is_signal and not is_weight
    return is_signal and bool(nodes.tensors(*origin.all_input_nodes))
