"""Which nodes the policies' rules are about. `toolchain/` puts the rules into effect."""

from collections.abc import Iterable

import torch
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.resize.weights import tap_count
from splitcheck.report import Reason

MAX_TAPS = 6
RESIZES = (nodes.aten._upsample_bilinear2d_aa.default, nodes.aten._upsample_bicubic2d_aa.default)
CAST = nodes.aten._to_copy.default
SELECT = nodes.aten.select.int
CAST_SOURCES = (torch.bool, torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float32)


def default_rule_objections(node: Node, is_rtx: bool) -> list[Reason]:
    """Why the `None` rule refuses a resize that `True` would take."""
    call = nodes.resize_call(node)
    assert call is not None
    if is_rtx:
        return [Reason("antialias-off", "with TensorRT-RTX, the default rule takes no antialiased resize")]
    found = []
    if call.mode == "bicubic":
        found.append(Reason("antialias-bicubic", "the resize is bicubic; the default rule takes only bilinear"))
    if (dtype := nodes.dtype(node)) != torch.float32:
        found.append(
            Reason("antialias-dtype", f"the input is {nodes.dtype_name(dtype)}; the default rule takes only float32")
        )
    if not call.static or not call.axes:
        return found
    for name, axis in zip(("height", "width"), call.axes, strict=True):
        change = f"{name} {axis.size_in} → {axis.size_out}"
        if axis.size_out > axis.size_in:
            found.append(Reason("antialias-upscale", f"{change} is an upscale; the default rule takes only downscales"))
        if (count := tap_count(axis, call.mode)) > MAX_TAPS:
            found.append(
                Reason("antialias-taps", f"{change} reads {count} pixels per output pixel; the limit is {MAX_TAPS}")
            )
    return found


def has_resize(graph: Iterable[Node]) -> bool:
    return any(node.target in RESIZES for node in graph)


def is_select(node: Node) -> bool:
    return node.target is SELECT and nodes.dtype(node) == torch.uint8


def is_cast(node: Node) -> bool:
    """A cast to uint8 that the rules take."""
    if node.target is not CAST or nodes.dtype(node) != torch.uint8:
        return False
    return nodes.dtype(node.args[0]) in CAST_SOURCES and not nodes.changes_device(node)


def is_transfer(node: Node) -> bool:
    """A copy to another device."""
    return node.target is CAST and nodes.changes_device(node)
