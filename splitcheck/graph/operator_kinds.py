"""Families of operators that several stages tell apart."""

import torch
from torch.fx import Node

from splitcheck.graph import nodes

RESHAPES = nodes.packets(
    "reshape _reshape_copy view _unsafe_view flatten unflatten squeeze unsqueeze permute transpose t movedim "
    "contiguous clone alias detach"
)
SLICES = nodes.packets("slice narrow split split_with_sizes chunk expand repeat flip roll index_select")
PICKS = nodes.packets("select unbind index gather")
JOINS = nodes.packets("cat concat stack")
MOVES = RESHAPES | SLICES | PICKS | JOINS
"""These only move data: every value that they give is one from their first argument."""

FUSED_ATTENTION = nodes.packets(
    "_scaled_dot_product_efficient_attention _scaled_dot_product_flash_attention _scaled_dot_product_cudnn_attention"
)
PRODUCTS = FUSED_ATTENTION | nodes.packets(
    "linear matmul mm bmm mv addmm addmv addr baddbmm addbmm einsum scaled_dot_product_attention convolution "
    "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d"
)
"""Sums of products, which is where a model's time goes."""

RANKINGS = nodes.packets("argmax argmin argsort sort topk max min kthvalue median nanmedian mode cummax cummin")
"""These can give the positions of values, by their order."""
INDEX_ARGUMENTS = ("index", "indices", "offsets", "sorter")
"""The names under which operators take positions, and not values."""
NMS = "torchvision.nms.default"
ROUNDINGS = nodes.packets("round floor ceil trunc")
BOUNDED = nodes.packets("sin cos tanh sigmoid softmax _softmax _safe_softmax layer_norm")
"""Their results are small, however large the values that they read."""


def has_autocast_rule(node: Node) -> bool:
    """Whether `torch.autocast` may cast its operands, on the CPU or on CUDA."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return False
    keys = ("AutocastCPU", "AutocastCUDA")
    return any(torch._C._dispatch_has_kernel_for_dispatch_key(node.target.name(), key) for key in keys)


def is_move(node: Node) -> bool:
    """Whether the node's values are those of its first argument, in the same type."""
    if node.target in nodes.RELAYS:
        return is_move(nodes.producer(node))
    return is_view(node) or nodes.packet(node) in MOVES


def is_view(node: Node) -> bool:
    """A cast is none, though its schema allows for that."""
    return getattr(node.target, "is_view", False) and not is_cast(node)


def is_cast(node: Node) -> bool:
    return nodes.packet(node) in nodes.CASTS


def is_pointwise(node: Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ())


def is_product(node: Node) -> bool:
    return nodes.packet(node) in PRODUCTS


def is_ranking(node: Node) -> bool:
    """`max` and `median` give positions only along an axis."""
    gives_positions = any(tensor.dtype == "int64" for tensor in nodes.tensors(node))
    has_values_too = isinstance(nodes.value(node), tuple | list)
    return nodes.packet(node) in RANKINGS and gives_positions and (has_values_too or "arg" in nodes.op_name(node))
