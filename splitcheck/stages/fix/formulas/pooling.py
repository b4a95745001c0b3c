"""Adaptive pools, one axis at a time."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from splitcheck.graph.nodes import aten
from splitcheck.stages.fix.rule import Declined


def _windows(x: Tensor, dim: int, count: int) -> list[Tensor]:
    """Their pools, joined along `dim`, are the result. Each has the axis to pool over right after `dim`."""
    length = x.shape[dim]
    if count == 1:
        return [x.unsqueeze(dim)]
    if not isinstance(length, int):
        raise Declined("its windows change with a dynamic size")
    if length % count == 0:
        return [x.unflatten(dim, (count, length // count))]
    bounds = ((index * length // count, -(-(index + 1) * length // count)) for index in range(count))
    return [x.narrow(dim, start, end - start).unsqueeze(dim) for start, end in bounds]


def _axes(x: Tensor, size: list[int]) -> list[tuple[int, int]]:
    """The last first, so that the first of equal values is the one that PyTorch picks."""
    return list(reversed(list(enumerate(size, x.ndim - len(size)))))


def _average(x: Tensor, size: list[int]) -> Tensor:
    for dim, count in _axes(x, size):
        x = torch.cat([window.mean(dim + 1) for window in _windows(x, dim, count)], dim)
    return x


def _pick(window: Tensor, dim: int) -> Tensor:
    """The first of the largest values, or the last NaN."""
    counts = window.isnan().float().cumsum(dim)
    has_nan = counts.amax(dim, keepdim=True) > 0
    return torch.where(has_nan, counts, window).argmax(dim, keepdim=True)


def _largest(axes: int, x: Tensor, size: list[int]) -> tuple[Tensor, Tensor]:
    plane = x.shape[-axes:]
    positions = torch.arange(math.prod(plane)).reshape(plane).expand_as(x)
    for dim, count in _axes(x, size):
        windows = _windows(x, dim, count)
        places = zip(windows, _windows(positions, dim, count), strict=True)
        picked = [at.gather(dim + 1, _pick(window, dim + 1)).squeeze(dim + 1) for window, at in places]
        positions = torch.cat(picked, dim)
        x = torch.cat([window.amax(dim + 1) for window in windows], dim)
    return x, positions


FORMULAS: dict[Any, Callable[..., Any]] = {
    aten.adaptive_avg_pool1d.default: _average,
    aten.adaptive_avg_pool2d.default: _average,
    aten._adaptive_avg_pool2d.default: _average,
    aten.adaptive_avg_pool3d.default: _average,
    aten._adaptive_avg_pool3d.default: _average,
    aten.adaptive_max_pool1d.default: functools.partial(_largest, 1),
    aten.adaptive_max_pool2d.default: functools.partial(_largest, 2),
    aten.adaptive_max_pool3d.default: functools.partial(_largest, 3),
}
