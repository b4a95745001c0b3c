"""Convolution and pooling. Padding is spelt out here, and torch only slides the window."""

import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from splitcheck.toolchain.networks.simulation.layer import Layer, LayerFunctions, NotSimulated


def _convolution(layer: Layer, x: Tensor, kernel: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
    options = layer.options
    transposed = layer.kind == "DECONVOLUTION"
    if options.padding_mode.name != "EXPLICIT_ROUND_DOWN":
        raise NotSimulated(f"a convolution with the padding {options.padding_mode.name}")
    window = tuple(options.kernel_size_nd)
    none = [0] * len(options.kernel_size_nd)
    if kernel is None:
        kernel = layer.weights("kernel")
    kernel = kernel.reshape(x.shape[1] if transposed else options.num_output_maps, -1, *window).to(x.dtype)
    margins = _margins(options.pre_padding, options.post_padding)
    if not transposed:
        x = F.pad(x, margins)
    y = torch.convolution(
        x, kernel, None, list(options.stride_nd), none, list(options.dilation_nd), transposed, none, options.num_groups
    )
    if transposed:
        y = F.pad(y, [-margin for margin in margins])
    if bias is None:
        bias = layer.weights("bias")
    if bias.numel():
        return y + bias.reshape(-1, *[1] * len(window))
    return y


def _pooling(layer: Layer, x: Tensor) -> Tensor:
    options = layer.options
    window = list(options.window_size_nd)
    strides = list(options.stride_nd)
    mode = options.padding_mode.name
    if not mode.startswith("EXPLICIT") or options.type.name == "MAX_AVERAGE_BLEND":
        raise NotSimulated(f"{options.type.name} pooling with the padding {mode}")
    lengths = x.shape[-len(window) :]
    margins = _margins(options.pre_padding, options.post_padding)
    spans = zip(lengths, options.pre_padding, options.post_padding, window, strides, strict=True)
    overhang = [-(length + before + after - size) % stride for length, before, after, size, stride in spans]
    if mode == "EXPLICIT_ROUND_UP":
        rounded_up = _margins([0] * len(window), overhang)
    else:
        rounded_up = []

    def windows(image: Tensor, padding: float, beyond: float) -> Tensor:
        image = F.pad(F.pad(image, margins, value=padding), rounded_up, value=beyond)
        for size, stride in zip(window, strides, strict=True):
            image = image.unfold(-len(window), size, stride)
        return image

    inside = list(range(-len(window), 0))
    if options.type.name == "MAX":
        return windows(x, -math.inf, -math.inf).amax(inside)
    counts = windows(x.new_ones(lengths), 0 if options.average_count_excludes_padding else 1, 0).sum(inside)
    return windows(x, 0, 0).sum(inside) / counts


def _margins(before: Iterable[int], after: Iterable[int]) -> list[int]:
    """The padding in the order that `F.pad` takes it: the last axis first."""
    return [width for pair in reversed(list(zip(before, after, strict=True))) for width in pair]


LAYERS: LayerFunctions = {"CONVOLUTION": _convolution, "DECONVOLUTION": _convolution, "POOLING": _pooling}
