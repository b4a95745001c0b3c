import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.stages.fix.rule import ROUNDING, Form, Rule

_NEAREST = 1
_ZEROS, _BORDER, _REFLECTION = range(3)


class _Tap(NamedTuple):
    """Along one axis, for each point of the grid."""

    offset: Tensor
    """In the flattened volume."""
    is_inside: Tensor
    weight: Tensor | None


def _offer(node: Node) -> Form | None:
    if nodes.value(node).ndim != 5:
        return None
    return Form(_sampled, tuple(nodes.arguments(node).values()))


def _sampled(volume: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    depth, height, width = volume.shape[2:]
    points = grid.to(torch.promote_types(grid.dtype, torch.float32)).flatten(1, 3).unsqueeze(1)
    along_x, along_y, along_z = (
        _taps(_in_voxels(points[..., axis], length, padding, align_corners), length, stride, mode)
        for axis, (length, stride) in enumerate([(width, 1), (height, width), (depth, height * width)])
    )
    voxels = volume.flatten(2)
    terms = []
    for z, y, x in itertools.product(along_z, along_y, along_x):
        values = voxels.gather(2, (z.offset + y.offset + x.offset).expand(-1, voxels.shape[1], -1))
        if x.weight is not None:
            values = values * (x.weight * y.weight * z.weight)  # type: ignore[operator]
        terms.append(torch.where(z.is_inside & y.is_inside & x.is_inside, values, 0))
    return sum(terms[1:], terms[0]).reshape(*volume.shape[:2], *grid.shape[1:4])


def _in_voxels(coordinate: Tensor, length: Any, padding: int, align_corners: bool) -> Tensor:
    position: Tensor
    if align_corners:
        position = (coordinate + 1) / 2 * (length - 1)
    else:
        position = ((coordinate + 1) * length - 1) / 2
    if padding == _REFLECTION:
        start, span = (0, length - 1) if align_corners else (-0.5, length)
        distance = (position - start).abs()
        flips = (distance / span).floor()
        rest = distance - flips * span
        position = torch.where(flips == (flips / 2).floor() * 2, rest, span - rest) + start
    if padding == _ZEROS:
        return position
    last: Tensor = position.new_ones(()) * (length - 1)
    return torch.where(position < last, position.clamp(min=0), last)  # as PyTorch does on the CPU, for NaN too


def _taps(position: Tensor, length: Any, stride: Any, mode: int) -> list[_Tap]:
    def tap(voxel: Tensor, weight: Tensor | None) -> _Tap:
        is_inside = (voxel >= 0) & (voxel - length < 0)
        return _Tap(torch.where(is_inside, voxel, 0).long() * stride, is_inside, weight)

    if mode == _NEAREST:
        return [tap(position.round(), None)]
    before = position.floor()
    after = before + 1
    return [tap(before, after - position), tap(after, position - before)]


RULE = Rule(
    "grid-sample",
    "a weighted sum of eight gathers, or one gather for the nearest voxel",
    "TensorRT samples a grid only in two dimensions. The rule takes a 5-D `grid_sample`.",
    ROUNDING,
    _offer,
    operators=["aten.grid_sampler.default", "aten.grid_sampler_3d.default"],
)
