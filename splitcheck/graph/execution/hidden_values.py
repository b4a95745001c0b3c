"""Values inside a float16 operator that its result does not show, and that a GPU's kernel may overflow on."""

from typing import Any

import torch

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import Call
from splitcheck.graph.nodes import aten

LARGEST_HALF = torch.finfo(torch.float16).max
_ROWS_AT_ONCE = 256
_MATRIX_PRODUCTS = {aten.mm: 0, aten.bmm: 0, aten.matmul: 0, aten.linear: 0, aten.addmm: 1}
"""With the position of the first factor."""


def largest_float16_score(call: Call) -> float:
    """Of an attention, which shows its scores to no one. It is 0 for any other call."""
    if not nodes.is_attention(call.node) or call.args[0].dtype != torch.float16:
        return 0.0
    query, key = (operand.float() for operand in call.args[:2])
    if not query.numel() or not key.numel():
        return 0.0
    if query.ndim == key.ndim > 2 and query.shape[-3] > key.shape[-3]:  # a group of heads shares each key
        key = key.repeat_interleave(query.shape[-3] // key.shape[-3], -3)
    scale = nodes.by_name(call.node, call.args, call.kwargs).get("scale") or query.shape[-1] ** -0.5
    return max(float((rows @ key.mT).abs().max()) for rows in query.split(_ROWS_AT_ONCE, -2)) * abs(float(scale))


def partial_sums_overflow(call: Call, result: Any) -> bool:
    """Whether a float16 matrix product whose result is in range has terms of one sign that add up to more."""
    first = _MATRIX_PRODUCTS.get(nodes.packet(call.node))
    if first is None or result.dtype != torch.float16 or not result.numel() or not result.isfinite().all():
        return False
    left, right = (factor.float() for factor in call.args[first : first + 2])
    if nodes.packet(call.node) is aten.linear:
        right = right.T
    if not left.numel() or left.abs().sum(-1).max() * right.abs().max() <= LARGEST_HALF:
        return False
    return bool(((left.abs() @ right.abs() + (left @ right).abs()) / 2).max() > LARGEST_HALF)
