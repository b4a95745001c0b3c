"""Scattered reductions, and matrix products in other shapes."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._decomp import decomposition_table

from splitcheck.graph.nodes import aten


def _index_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True) -> Tensor:
    spread = index.long().reshape(-1, *[1] * (x.ndim - 1 - dim % x.ndim)).expand_as(source)
    return _scatter_reduce(x, dim, spread, source, reduce, include_self)


def _scatter_reduce(x: Tensor, dim: int, index: Tensor, source: Any, reduce: str, include_self: bool = True) -> Tensor:
    """Each place looks at every source. That suits few sources, and needs none of TensorRT's plugins."""
    if isinstance(source, Tensor):
        source = source[tuple(map(slice, index.shape))]
    else:
        source = x.new_full(index.shape, source)
    x, index, source = (tensor.movedim(dim, -1) for tensor in (x, index, source))
    pads = [side for axis in reversed(range(x.ndim - 1)) for side in (0, x.shape[axis] - index.shape[axis])]
    if any(pads):
        index, source = (F.pad(tensor, [0, 0, *pads], value=-1) for tensor in (index, source))
    reduction, neutral = _REDUCTIONS[reduce]
    if not x.is_floating_point() and reduce in ("amax", "amin"):
        neutral = torch.iinfo(x.dtype).min if reduce == "amax" else torch.iinfo(x.dtype).max
    is_hit = index.unsqueeze(-2) == torch.arange(x.shape[-1]).unsqueeze(-1)
    is_kept = is_hit.sum(-1, keepdim=True) <= (index.shape[-1] if include_self else 0)
    counts = torch.cat([is_kept, is_hit], -1)
    values = torch.cat([x.unsqueeze(-1), source.unsqueeze(-2).expand(is_hit.shape)], -1)
    result = reduction(torch.where(counts, values, neutral), -1)
    return (result / counts.sum(-1) if reduce == "mean" else result).movedim(-1, dim)  # type: ignore[no-any-return]


def _index_fill(x: Tensor, dim: int, index: Tensor, value: Any) -> Any:
    """torch's own decomposition raises on an index that counts from the end."""
    return decomposition_table[aten.index_fill.int_Scalar](x, dim, index + (index < 0) * x.shape[dim], value)


def _bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    partial = (x @ weight.transpose(0, 1).flatten(1)).unflatten(-1, (weight.shape[0], weight.shape[2]))
    result: Tensor = (partial * y.unsqueeze(-2)).sum(-1)
    return result if bias is None else result + bias


def _addbmm(x: Tensor, left: Tensor, right: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    return torch.addmm(x, left.transpose(0, 1).flatten(1), right.flatten(0, 1), beta=beta, alpha=alpha)


_REDUCTIONS: dict[str, tuple[Any, float]] = {
    **dict.fromkeys(["sum", "add", "mean"], (torch.sum, 0)),
    **dict.fromkeys(["prod", "multiply"], (torch.prod, 1)),
    "amax": (torch.amax, -torch.inf),
    "amin": (torch.amin, torch.inf),
}
FORMULAS: dict[Any, Callable[..., Any]] = {
    aten.index_reduce.default: _index_reduce,
    aten.index_add.default: lambda x, dim, index, source, alpha=1: _index_reduce(x, dim, index, source * alpha, "sum"),
    aten.index_fill.int_Scalar: _index_fill,
    aten.index_fill.int_Tensor: _index_fill,
    aten.scatter.reduce: _scatter_reduce,
    aten.scatter.value_reduce: _scatter_reduce,
    aten.bilinear.default: _bilinear,
    aten.addbmm.default: _addbmm,
}
