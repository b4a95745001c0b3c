"""Layers that read between pixels."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from splitcheck.toolchain.networks.simulation.layer import Layer, LayerFunctions, NotSimulated, sizes

_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "FLOOR": torch.floor,
    "CEIL": torch.ceil,
    "HALF_UP": lambda at: (at + 0.5).floor(),
    "HALF_DOWN": lambda at: (at - 0.5).ceil(),
}


def _resize(layer: Layer, x: Tensor, shape: Tensor | None = None) -> Tensor:
    options = layer.options
    if shape is None and options.shape is None:
        scaled = (torch.tensor(x.shape) * torch.tensor(options.scales)).tolist()
        wanted = [math.floor(size) for size in scaled]
        if wanted != scaled and options.coordinate_transformation.name != "ALIGN_CORNERS":
            raise NotSimulated("a resize by a scale that gives no whole size, where TensorRT's step is undocumented")
    else:
        wanted = sizes(shape, options.shape)
    for axis in reversed(range(x.ndim)):
        if wanted[axis] != x.shape[axis]:
            x = _resampled(options, x.movedim(axis, -1), _positions(options, x.shape[axis], wanted[axis]))
            x = x.movedim(-1, axis)
    return x


def _positions(options: Any, before: int, after: int) -> Tensor:
    """Where each new pixel lies among the old."""
    pixels = torch.arange(after, dtype=torch.float32)
    if after == 1 and options.selector_for_single_pixel.name == "UPPER":
        return pixels
    match options.coordinate_transformation.name:
        case "ALIGN_CORNERS":
            return pixels * ((before - 1) / max(after - 1, 1))
        case "HALF_PIXEL":
            return (pixels + 0.5) * (before / after) - 0.5
    return pixels * (before / after)


def _resampled(options: Any, x: Tensor, at: Tensor) -> Tensor:
    last = x.shape[-1] - 1
    mode = options.resize_mode.name
    if mode == "NEAREST":
        return x[..., _ROUNDINGS[options.nearest_rounding.name](at).long().clamp(0, last)]
    pixels = at.floor()[:, None] + (torch.arange(2) if mode == "LINEAR" else torch.arange(-1, 3))
    far = (pixels - at[:, None]).abs()
    a = options.cubic_coeff
    if mode == "LINEAR":
        weights = 1 - far
    else:
        weights = torch.where(far <= 1, ((a + 2) * far - a - 3) * far**2 + 1, a * (((far - 5) * far + 8) * far - 4))
    if options.exclude_outside:
        weights = weights * ((pixels >= 0) & (pixels <= last))
        weights = weights / weights.sum(1, True)
    return (x[..., pixels.long().clamp(0, last)] * weights).sum(-1)


def _grid_sample(layer: Layer, x: Tensor, grid: Tensor) -> Tensor:
    """TensorRT follows ONNX's GridSample, whose arithmetic is torch's. So only the choice of modes is checked."""
    mode = {"NEAREST": "nearest", "LINEAR": "bilinear", "CUBIC": "bicubic"}[layer.options.interpolation_mode.name]
    edges = {"FILL": "zeros", "CLAMP": "border", "REFLECT": "reflection"}[layer.options.sample_mode.name]
    return F.grid_sample(x, grid, mode, edges, layer.options.align_corners)


LAYERS: LayerFunctions = {"RESIZE": _resize, "GRID_SAMPLE": _grid_sample}
