"""Medians, searches and running extremes."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from splitcheck.graph.nodes import aten

Parts = tuple[Tensor, ...]


def _median(x: Tensor, dim: int, keepdim: bool = False, *, skips_nan: bool) -> Parts:
    is_nan = x.isnan()
    indices = (torch.where(is_nan, torch.inf, x) if x.is_floating_point() else x).sort(dim=dim)[1]
    middle = ((~is_nan).sum(dim, keepdim=True) - 1).clamp(min=0) // 2
    index = indices.gather(dim, middle)
    if skips_nan:  # NaN was sorted as an infinity, and may have come before a real one
        index = torch.where(is_nan.gather(dim, index), (x == torch.inf).float().argmax(dim, keepdim=True), index)
    else:
        index = torch.where(is_nan.any(dim, keepdim=True), is_nan.float().argmax(dim, keepdim=True), index)
    return tuple(result if keepdim else result.squeeze(dim) for result in (x.gather(dim, index), index))


def _kth_value(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Parts:
    """TensorRT limits k, so this counts from the nearer end."""
    length = x.shape[dim]
    from_the_top = isinstance(length, int) and 2 * k > length
    count = length - k + 1 if from_the_top else k
    last = (ranked.narrow(dim, count - 1, 1) for ranked in x.topk(count, dim, largest=from_the_top))
    return tuple(result if keepdim else result.squeeze(dim) for result in last)


def _searchsorted(
    boundaries: Tensor, x: Any, *, out_int32: bool = False, right: bool = False, side: Any = None, sorter: Any = None
) -> Tensor:
    """A binary search of all values at once."""
    if sorter is not None:
        boundaries = boundaries.gather(-1, sorter)
    dtype = torch.result_type(boundaries, x)
    x = x.to(dtype) if isinstance(x, Tensor) else torch.full((), x, dtype=dtype)
    values = x.reshape(*boundaries.shape[:-1], -1)
    length = boundaries.shape[-1]
    start = torch.zeros_like(values, dtype=torch.int64)
    stop = torch.full_like(values, length, dtype=torch.int64)
    for _ in range(int(length).bit_length()):
        middle = (start + stop) // 2
        seen = boundaries.gather(-1, middle.clamp(max=length - 1))
        is_before = (seen > values if right or side == "right" else seen >= values) | (start >= stop)
        start = torch.where(is_before, start, middle + 1)
        stop = torch.where(is_before, middle, stop)
    return start.reshape(x.shape).to(torch.int32 if out_int32 else torch.int64)


def _scan(parts: Parts, dim: int, combine: Callable[[Parts, Parts], Parts]) -> Parts:
    """In each round, every element takes in the one that lies twice as far back as in the round before."""
    length = parts[0].shape[dim]
    reach = 1
    while reach < length:
        earlier, later = (tuple(part.narrow(dim, start, length - reach) for part in parts) for start in (0, reach))
        pairs = zip(parts, combine(earlier, later), strict=True)
        parts = tuple(torch.cat([old.narrow(dim, 0, reach), new], dim) for old, new in pairs)
        reach = reach * 2
    return parts


def _running(beats: Callable[[Tensor, Tensor], Tensor], x: Tensor, dim: int) -> Parts:
    def better(earlier: Parts, later: Parts) -> Parts:
        takes_later = beats(later[0], earlier[0]) | later[0].isnan()
        return tuple(torch.where(takes_later, new, old) for old, new in zip(earlier, later, strict=True))

    positions = torch.arange(x.shape[dim]).reshape(-1, *[1] * (x.ndim - 1 - dim % x.ndim)).expand_as(x)
    return _scan((x, positions), dim, better)


FORMULAS: dict[Any, Callable[..., Any]] = {
    aten.median.dim: functools.partial(_median, skips_nan=False),
    aten.nanmedian.dim: functools.partial(_median, skips_nan=True),
    aten.median.default: lambda x: _median(x.flatten(), 0, skips_nan=False)[0],
    aten.nanmedian.default: lambda x: _median(x.flatten(), 0, skips_nan=True)[0],
    aten.kthvalue.default: _kth_value,
    aten.searchsorted.Tensor: _searchsorted,
    aten.searchsorted.Scalar: _searchsorted,
    aten.cummax.default: functools.partial(_running, torch.ge),
    aten.cummin.default: functools.partial(_running, torch.le),
    aten.logcumsumexp.default: lambda x, dim: _scan((x,), dim, lambda a, b: (torch.logaddexp(a[0], b[0]),))[0],
}
