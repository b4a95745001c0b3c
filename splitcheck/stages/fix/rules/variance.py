import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.nodes import aten
from splitcheck.stages.fix.rule import Form, NotFiniteAlike, Rule


def _offer(node: Node) -> Form | None:
    if not nodes.is_float(node.args[0]):
        return None
    given = nodes.arguments(node)
    correction = given.get("correction", given.get("unbiased"))
    dims = given.get("dim") or range(nodes.value(given["self"]).ndim)
    if correction is None:
        correction = 1
    keepdim = given.get("keepdim", False)
    return Form(_by_sums, (given["self"], nodes.packet(node), list(dims), correction * 1, keepdim))


def _by_sums(x: Tensor, kind: Any, dims: list[int], correction: float, keepdim: bool) -> Tensor | tuple[Tensor, Tensor]:
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    count = x.new_full((), 1) * math.prod(x.shape[dim] for dim in dims)
    shifted = x - (x / count).sum(dims, keepdim=True)
    extent = (shifted.abs() / count).sum(dims, keepdim=True).clamp(min=torch.finfo(x.dtype).tiny)
    scaled = shifted / extent  # no square overflows or vanishes
    centred = scaled - scaled.mean(dims, keepdim=True)  # the first mean was rounded
    spread = (centred * centred).sum(dims, keepdim) / (count - correction).clamp(min=0)
    if not keepdim:
        extent = extent.squeeze(dims)
    if kind in (aten.std, aten.std_mean):
        spread = spread.sqrt() * extent
    else:
        spread = spread * extent * extent
    if kind in (aten.var_mean, aten.std_mean):
        return (spread, x.mean(dims, keepdim))
    return spread


RULE = Rule(
    "variance",
    "a mean, a sum of squares and a division",
    "Lowering fixes the size of a dynamic dimension that `var` or `std` reduces.",
    NotFiniteAlike.COST,
    _offer,
    NotFiniteAlike,
    operators=["aten.var", "aten.std", "aten.var_mean", "aten.std_mean"],
)
