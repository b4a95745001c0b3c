"""What a run of a graph costs, from its shapes alone."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from splitcheck.graph import nodes
from splitcheck.graph.dimensions import size_at
from splitcheck.graph.operator_kinds import is_product


class Cost:
    """At the given value of each symbol. One that is not given has the size that it was exported with."""

    def __init__(self, sizes: Mapping[Any, int]) -> None:
        self._sizes = sizes
        self._known: dict[Any, int] = {}

    def elements(self, node: Node) -> int:
        """How many values the node makes. Attention also makes a score for each query and key."""
        made = sum(self._product(tensor.shape) for tensor in nodes.results(node))
        if nodes.is_attention(node):
            query, key = map(nodes.value, node.args[:2])
            made += self._product([*query.shape[:-1], key.shape[-2]])
        return made

    def operations(self, node: Node) -> int:
        """The multiplications of a product, and the elements of any other node."""
        counted = nodes.results(node.all_input_nodes[0] if _is_transposed(node) else node)
        if not counted:
            return 0
        return self._product([*counted[0].shape, *_summed_sizes(node)])

    def bytes(self, node: Node, widest_float: int = 8) -> int:
        """The size of the node's results, where no floating-point value takes more than `widest_float` bytes."""
        total = 0
        for tensor in nodes.results(node):
            width = min(tensor.element_size(), widest_float) if tensor.is_floating_point() else tensor.element_size()
            total += self._product(tensor.shape) * width
        return total

    def peak_bytes(self, module: GraphModule) -> int:
        """The most that is alive at once, where half precision is widened."""
        last_reader = {source: node for node in module.graph.nodes for source in node.all_input_nodes}
        alive: dict[Node, int] = {}
        most = 0
        for node in filter(nodes.is_operator, module.graph.nodes):
            if not nodes.is_view_or_write(node):
                alive[node] = self.elements(node) * max(map(_widened_bytes, nodes.results(node)), default=0)
            inner = max(map(self.peak_bytes, nodes.branches(node)), default=0)
            most = max(most, sum(alive.values()) + inner)
            for source in (node, *node.all_input_nodes):
                if last_reader.get(source, node) is node:
                    alive.pop(source, None)
        return most

    def _product(self, sizes: Any) -> int:
        return math.prod(map(self._size, sizes))

    def _size(self, size: Any) -> int:
        if isinstance(size, int):
            return size
        if size.node.expr not in self._known:
            self._known[size.node.expr] = size_at(size, self._sizes)
        return self._known[size.node.expr]


def _widened_bytes(tensor: torch.Tensor) -> int:
    if tensor.is_floating_point():
        return max(tensor.element_size(), 4)
    return tensor.element_size()


def _is_transposed(node: Node) -> bool:
    """Such a convolution applies its weights once for each element of its input, and not of its result."""
    if nodes.packet(node) is nodes.aten.convolution:
        return bool(nodes.arguments(node)["transposed"])
    return "conv_transpose" in str(nodes.packet(node))


def _summed_sizes(node: Node) -> list[Any]:
    """Their product is the number of terms in each element of the result."""
    if not is_product(node):
        return []
    shapes: list[Any] = [nodes.value(source).shape for source in tree_leaves(node.args) if nodes.dtype(source)]
    name = nodes.op_name(node)
    if nodes.is_attention(node):
        return [2, shapes[1][-2]]
    if "conv" in name:
        return list(shapes[1][1:])
    first_factor = shapes[1] if "add" in name else shapes[0]
    return list(first_factor[-1:])
