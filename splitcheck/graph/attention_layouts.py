"""Steps that count on how attention's result lies in memory.

Export drops a `.contiguous()` that does nothing to the result that it saw. Another kernel lays the result out in
another way, and a `view` after it then raises.
"""

import enum
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves, tree_map

from splitcheck.core.releases import minor
from splitcheck.graph import nodes
from splitcheck.graph.dimensions import size_at
from splitcheck.graph.operator_kinds import JOINS, is_cast, is_move, is_pointwise
from splitcheck.graph.walks import passed_by

ATTENTION = nodes.aten.scaled_dot_product_attention.default
_KEEP_A_LAYOUT = JOINS | nodes.packets("dropout dropout_ native_dropout _unsafe_view view_as masked_fill masked_fill_")
_BYTES_PER_LOAD = 16
"""The memory-efficient kernel takes only heads whose size is a multiple of this."""
_FUSED_RANKS = (3, 4) if minor(torch.__version__) >= (2, 14) else (4,)
"""From 2.14 on, torch gives three dimensions a batch of one."""


class Layout(enum.Enum):
    CONTIGUOUS = "the plain arithmetic"
    HEADS_INSIDE = "the memory-efficient kernel"
    AS_THE_QUERY = "the flash and cuDNN kernels"


def layouts_on_cuda(attention: Node) -> list[Layout]:
    """Those that a GPU may give this call. It takes the plain arithmetic only where no fused kernel is sure to fit."""
    operands = [_as_exported(nodes.value(operand)) for operand in attention.args[:3]]
    query = operands[0]
    if query.ndim not in _FUSED_RANKS or query.dtype == torch.float64:
        return [Layout.CONTIGUOUS]
    mask = _as_exported(nodes.value(nodes.arguments(attention)["attn_mask"]))
    if mask is not None and mask.stride()[-1:] != (1,):  # the CPU's fused kernel takes such a mask, and CUDA's do not
        return list(Layout)
    for tensor in operands:
        is_aligned = tensor.stride(-1) == 1 and tensor.shape[-1] * tensor.itemsize % _BYTES_PER_LOAD == 0
        if not is_aligned or tensor.shape[:-2] != query.shape[:-2]:
            return list(Layout)
    return [Layout.HEADS_INSIDE, Layout.AS_THE_QUERY]


def broken_reader(module: GraphModule, layouts_of: Callable[[Node], Iterable[Layout]] | None = None) -> Node | None:
    """A step that raises, or reads other values, for one of the layouts of an attention. By default, for any."""
    calls = [node for node in nodes.walk(module) if node.target is ATTENTION]
    for layout in Layout:
        results = {call: _laid_out(call, layout) for call in calls if not layouts_of or layout in layouts_of(call)}
        try:
            if results:
                _follow(module.graph, results)
        except _Broken as broken:
            return broken.reader
    return None


def dim_order(tensor: Tensor) -> list[int]:
    """Dimensions from the outermost in memory to the innermost."""
    strides = [nodes.exported_size(stride) for stride in tensor.stride()]
    if not all(strides):  # broadcast, or dependent on the data
        return list(range(tensor.ndim))
    return sorted(range(tensor.ndim), key=lambda dim: -(strides[dim] or 0))


class _Broken(Exception):
    def __init__(self, reader: Node) -> None:
        self.reader = reader


def _laid_out(attention: Node, layout: Layout) -> Tensor:
    recorded = _as_exported(nodes.value(attention))
    order = list(range(recorded.ndim))
    is_fused = recorded.ndim in (3, 4) and recorded.ndim == nodes.value(attention.args[0]).ndim
    if is_fused and layout == Layout.HEADS_INSIDE:
        order[-3], order[-2] = order[-2], order[-3]
    if is_fused and layout == Layout.AS_THE_QUERY:
        order = dim_order(nodes.value(attention.args[0]))
    return torch.empty_permuted(recorded.shape, order, dtype=recorded.dtype, device="meta")


def _follow(graph: Graph, changed: dict[Node, Any]) -> Any:
    """Carries layouts that are not the recorded ones through the graph, until each has been copied away."""

    def current(source: Node) -> Any:
        return changed[source] if source in changed else tree_map(_as_exported, nodes.value(source))

    for node in graph.nodes:
        result = None
        changed |= {inner: changed[outer] for inner, outer in passed_by(node) if outer in changed}
        if node.target in nodes.REGIONS:
            (body,) = nodes.branches(node)
            result = _follow(body.graph, changed)
        elif nodes.is_higher_order(node):
            for branch in nodes.branches(node):
                _follow(branch.graph, changed)
        elif node.op == "call_function" and node not in changed and not changed.keys().isdisjoint(node.all_input_nodes):
            result = _result(node, {source: current(source) for source in node.all_input_nodes})
        if result is not None and _strides(result) != _strides(tree_map(_as_exported, nodes.value(node))):
            changed[node] = result
    return map_arg(graph.output_node().args[0], current)


def _result(node: Node, values: dict[Node, Any]) -> Any:
    """None for a step whose result has a layout of its own."""
    if nodes.packet(node) is nodes.aten.as_strided:
        raise _Broken(node)
    keeps = is_move(node) or is_cast(node) or is_pointwise(node) or nodes.packet(node) in _KEEP_A_LAYOUT
    if not keeps and node.target not in nodes.RELAYS:
        return None
    args, kwargs = nodes.filled(node, values, torch.device("meta"))
    target: Any = node.target
    try:
        return target(*args, **kwargs)
    except RuntimeError as error:
        if "stride" in str(error):
            raise _Broken(node) from error
        return None  # such as an operator with no kernel for meta tensors


def _as_exported(value: Any) -> Any:
    """With plain sizes, so that no guard is added to the dynamic ones."""
    if not isinstance(value, Tensor):
        return size_at(value, {})
    shape = [size_at(size, {}) for size in value.shape]
    strides = [size_at(stride, {}) for stride in value.stride()]
    return torch.empty_strided(shape, strides, dtype=value.dtype, device="meta")


def _strides(result: Any) -> list[list[int]]:
    tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
    return [[tensor.stride(dim) for dim, size in enumerate(tensor.shape) if size > 1] for tensor in tensors]
