import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.nodes import aten
from splitcheck.stages.fix.rule import ROUNDING, Expected, Form, Rule

_SPREADS = nodes.packets("var std var_mean std_mean")


def _offer(node: Node) -> Form | None:
    if nodes.packet(node) not in _SPREADS or not nodes.value(node.args[0]).is_floating_point():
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
    centred = x - x.mean(dims, keepdim=True)
    count = x.new_full((), 1) * math.prod(x.shape[dim] for dim in dims)
    spread = (centred * centred).sum(dims, keepdim) / (count - correction).clamp(min=0)
    if kind in (aten.std, aten.std_mean):
        spread = spread.sqrt()
    if kind in (aten.var_mean, aten.std_mean):
        return (spread, x.mean(dims, keepdim))
    return spread


class _Moments(Expected):
    """PyTorch's running mean turns infinity into NaN or not, by the order of the values. Either is accepted."""

    def error(self, index: int, actual: Tensor) -> float:
        is_open = ~(self.leaves[index].isfinite() | actual.isfinite())
        return super().error(index, torch.where(is_open, self.leaves[index], actual))


RULE = Rule(
    "variance",
    "a mean, a sum of squares and a division",
    "Lowering fixes the size of a dynamic dimension that `var` or `std` reduces. The rewrite reads it as it runs.",
    ROUNDING,
    _offer,
    _Moments,
)
