"""Symmetric quantization, by tensor, by channel or by block."""

import torch
from torch import Tensor

from splitcheck.toolchain.networks.simulation.layer import Layer, LayerFunctions, NotSimulated

FP4_LEVELS = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


def _rounded(x: Tensor, dtype: str) -> Tensor:
    """To the nearest value of the type, ties to even, with no overflow."""
    match dtype:
        case "INT8":
            return x.round().clamp(-128, 127)
        case "INT4":
            return x.round().clamp(-8, 7)
        case "FP8":
            return x.clamp(-448, 448).to(torch.float8_e4m3fn).float()
        case "FP4":
            step = torch.where(x.abs() < 2, 0.5, torch.where(x.abs() < 4, 1, 2))
            return ((x / step).round() * step).clamp(-6, 6)
    raise NotSimulated(f"quantization to {dtype}")


def _spread(scale: Tensor, x: Tensor, axis: int) -> Tensor:
    """The scale of each element."""
    if scale.numel() == 1:
        return scale.reshape(())
    if scale.ndim == 1:
        return scale.reshape(-1, *[1] * (x.ndim - axis % x.ndim - 1))
    for dim in range(x.ndim):
        scale = scale.repeat_interleave(x.shape[dim] // scale.shape[dim], dim)
    return scale


def _quantize(layer: Layer, x: Tensor, scale: Tensor) -> Tensor:
    return _rounded(x / _spread(scale, x, layer.options.axis), layer.outputs[0].dtype)


def _dynamic_quantize(layer: Layer, x: Tensor, global_scale: Tensor) -> tuple[Tensor, Tensor]:
    data, scales = (output.dtype for output in layer.outputs)
    if (data, scales) != ("FP4", "FP8"):
        raise NotSimulated(f"dynamic quantization to {data}")
    axis = layer.options.axis % x.ndim
    peaks = x.abs().unflatten(axis, (-1, layer.options.block_size)).amax(axis + 1)
    scale = _rounded(peaks / FP4_LEVELS[-1] / global_scale, scales)
    return _rounded((x / _spread(scale * global_scale, x, axis)).nan_to_num(0), data), scale


LAYERS: LayerFunctions = {
    "QUANTIZE": _quantize,
    "DEQUANTIZE": lambda layer, x, scale: x * _spread(scale, x, layer.options.axis),
    "DYNAMIC_QUANTIZE": _dynamic_quantize,
}
