"""The kernels that a GPU would run for some operators, as TensorRT fuses them or one by one."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from splitcheck.graph import nodes
from splitcheck.graph.operator_kinds import JOINS, RESHAPES, is_cast, is_pointwise, is_view

_NORMS = nodes.packets(
    "batch_norm _native_batch_norm_legit_no_training layer_norm native_layer_norm rms_norm group_norm "
    "native_group_norm instance_norm softmax _softmax _safe_softmax log_softmax _log_softmax"
)
_ACTIVATIONS = nodes.packets("gelu hardswish hardsigmoid hardtanh leaky_relu elu prelu _prelu_kernel glu")
"""Those that some release of torch does not tag as pointwise."""
_FUSED = _NORMS | _ACTIVATIONS | JOINS | nodes.packets("constant_pad_nd")


@dataclass
class Kernel:
    """It writes the result of its last step. Those of the others stay in registers."""

    steps: list[Node] = field(default_factory=list)
    reads: dict[Node, Node] = field(default_factory=dict)
    """Each tensor from outside, with the one whose memory it is a view of."""


def eager_kernels(ops: Iterable[Node]) -> list[Kernel]:
    return [
        Kernel([node], {source: source for source in node.all_input_nodes})
        for node in ops
        if nodes.results(node) and not is_view(node)
    ]


def engine_kernels(ops: Iterable[Node]) -> list[Kernel]:
    """Pointwise steps, norms and joins go into the last kernel that feeds them. Constants are folded."""
    kernels: list[Kernel] = []
    made_by: dict[Node, int] = {}
    folded = set[Node]()
    for node in ops:
        if not nodes.results(node) or _is_free(node):
            continue
        sources = {source: _memory_of(source) for source in filter(nodes.results, node.all_input_nodes)}
        if all(memory.op == "get_attr" or memory in folded for memory in sources.values()):
            folded.add(node)
            continue
        feeders = [made_by[memory] for memory in sources.values() if memory in made_by]
        if feeders and _fuses(node):
            index = max(feeders)
        else:
            index = len(kernels)
            kernels.append(Kernel())
        made_by[node] = index
        kernels[index].steps.append(node)
        kernels[index].reads |= {source: memory for source, memory in sources.items() if made_by.get(memory) != index}
    return kernels


def waits_for_the_gpu(node: Node) -> bool:
    """Whether the host needs a result before it can go on: a number, a size, a branch's condition, or a copy."""
    if not any(map(nodes.results, node.all_input_nodes)):
        return False
    if nodes.branches(node):
        reads_a_condition = node.target is torch.ops.higher_order.cond and nodes.dtype(node.args[0]) is not None
        return reads_a_condition or node.target is torch.ops.higher_order.while_loop
    if torch.Tag.data_dependent_output in getattr(node.target, "tags", ()):
        return True
    if not nodes.results(node):
        return False
    if is_cast(node):
        return nodes.changes_device(node) and not nodes.value(node).is_cuda
    return bool(_sizes_from_data([node]) - _sizes_from_data(node.all_input_nodes))


def is_quantizer(node: Node) -> bool:
    return "quantize" in str(nodes.packet(node))


def _sizes_from_data(among: list[Node]) -> set[object]:
    sizes = (size for size in nodes.sizes_in(among) if isinstance(size, torch.SymInt))
    return {symbol for size in sizes for symbol in free_unbacked_symbols(size)}


def _is_free(node: Node) -> bool:
    return is_view(node) or nodes.packet(node) in RESHAPES


def _memory_of(node: Node) -> Node:
    while node.target in nodes.RELAYS or _is_free(node):
        node = node.all_input_nodes[0]
    return node


def _fuses(node: Node) -> bool:
    return is_pointwise(node) or is_cast(node) or nodes.packet(node) in _FUSED or is_quantizer(node)
