from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.stages.fix.formulas import sampling
from splitcheck.stages.fix.rule import Rule

_NEAR_A_PIXEL = 6
"""Samples lie more than half a pixel apart, so no more than this many can touch one pixel."""


class _Bins(NamedTuple):
    """Along one axis."""

    starts: Tensor
    """[regions, bins]"""
    size: Tensor
    """[regions, 1]"""


def _aligned(
    features: Tensor, rois: Tensor, scale: float, rows: int, columns: int, ratio: int, aligned: bool
) -> Tensor:
    rois = rois.float()
    corners = rois[:, 1:] * scale - (0.5 if aligned else 0.0)
    down = _bins(corners[:, 1:2], corners[:, 3:4], rows, aligned)
    across = _bins(corners[:, 0:1], corners[:, 2:3], columns, aligned)
    image = rois[:, :1].trunc()
    if ratio > 0:
        return _by_sampling(features.float(), image, down, across, ratio)
    return _by_weighing(features.float(), image, down, across)


def _bins(start: Tensor, end: Tensor, count: int, aligned: bool) -> _Bins:
    length = end - start if aligned else (end - start).clamp(min=1)
    size = length / count
    return _Bins(start + torch.arange(count, dtype=torch.float32) * size, size)


def _clamped(positions: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """Also whether each counts: one that is more than a pixel outside does not.

    A position can lie right on that line, so each is computed in torchvision's order, and rounds as it does there.
    """
    counts = (positions >= -1) & (positions <= length)
    return positions.clamp(min=0).clamp(max=length - 1), counts


def _by_sampling(features: Tensor, image: Tensor, down: _Bins, across: _Bins, ratio: int) -> Tensor:
    """The images lie one below the other, so that one call samples them all."""
    height, width = features.shape[-2:]
    stacked = features.transpose(0, 1).flatten(1, 2).unsqueeze(0)
    rows = down.starts.shape[1]
    columns = across.starts.shape[1]
    within = (torch.arange(ratio, dtype=torch.float32) + 0.5) * across.size.unsqueeze(-1) / ratio
    x, x_counts = _clamped((across.starts.unsqueeze(-1) + within).flatten(1), width)
    sums = []
    for sample in range(ratio):
        y, y_counts = _clamped(down.starts + (sample + 0.5) * down.size / ratio, height)
        y, every_x = torch.broadcast_tensors((y + image * height).unsqueeze(2), x.unsqueeze(1))
        values = sampling.bilinear(stacked, y.flatten(1).unsqueeze(0), every_x.flatten(1).unsqueeze(0)).squeeze(0)
        counts = (y_counts.unsqueeze(2) & x_counts.unsqueeze(1)).flatten(1)
        sums.append((values * counts.float()).unflatten(2, (rows, columns, ratio)).sum(-1))
    mean: Tensor = sum(sums[1:], sums[0]) / ratio**2
    return mean.transpose(0, 1)


def _by_weighing(features: Tensor, image: Tensor, down: _Bins, across: _Bins) -> Tensor:
    """The number of samples depends on the region. But a bin is a weighted sum of rows, and then of columns."""
    batch, channels, height, width = features.shape
    is_own_image = image == torch.arange(batch, dtype=torch.float32)
    row_weights = (_weights(down, height).unsqueeze(2) * is_own_image.float()[:, None, :, None]).flatten(2)
    column_weights = _weights(across, width).transpose(1, 2)
    by_row = features.transpose(1, 2).flatten(0, 1).flatten(1)
    rows = [(weights @ by_row).unflatten(1, (channels, width)) @ column_weights for weights in row_weights.unbind(1)]
    return torch.stack(rows, 2)


def _weights(bins: _Bins, length: int) -> Tensor:
    """[regions, bins, pixels]: the mean, over a bin's samples, of each pixel's share in the sample."""
    starts = bins.starts.unsqueeze(-1)
    count = bins.size.ceil().unsqueeze(-1)
    step = bins.size.unsqueeze(-1) / count.clamp(min=1)
    pixels = torch.arange(length, dtype=torch.float32)
    first = ((pixels - 1 - starts) / step.clamp(min=0.5) - 0.5).floor().clamp(min=0) * (count > 1).float()
    sample = first.unsqueeze(-1) + torch.arange(_NEAR_A_PIXEL, dtype=torch.float32)
    within = (sample + 0.5) * bins.size[..., None, None] / count.clamp(min=1).unsqueeze(-1)
    positions, counts = _clamped(starts.unsqueeze(-1) + within, length)
    shares = (1 - (positions - pixels.unsqueeze(-1)).abs()).clamp(min=0)
    return (shares * (counts & (sample < count.unsqueeze(-1))).float()).sum(-1) / count.clamp(min=1)


def _regions(node: Node, values: dict[Node, Any]) -> dict[Node, Any]:
    """Of every size, and some partly outside the map or turned inside out."""
    given = nodes.arguments(node)
    batch, _, height, width = values[given["input"]].shape
    count = len(values[given["rois"]])
    extent = torch.tensor([width, height]) / given["spatial_scale"]
    corner = (torch.rand(count, 2) * 1.4 - 0.3) * extent
    size = (torch.rand(count, 2) ** 3 * 1.5 - 0.02) * extent
    rois = torch.cat([torch.randint(batch, (count, 1)), corner, corner + size], 1)
    return {given["rois"]: rois.to(nodes.dtype(given["rois"]))}


RULE = Rule(
    "roi-align",
    "bilinear sampling with plain operators",
    "torchvision's `roi_align` has no converter. The fixed file no longer needs torchvision for it.",
    sampling.COST,
    lambda node: sampling.form(node, _aligned),
    sampling.Sampled,
    operators=["torchvision.roi_align"],
    valid_inputs=_regions,
)
