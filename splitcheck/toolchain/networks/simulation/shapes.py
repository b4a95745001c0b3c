"""Layers that make tensors, or move their values about."""

import math

import torch
from torch import Tensor

from splitcheck.toolchain.networks.simulation.layer import EngineFails, Layer, LayerFunctions, NotSimulated, sizes


def _shuffle(layer: Layer, x: Tensor, shape: Tensor | None = None) -> Tensor:
    options = layer.options
    x = x.permute(list(options.first_transpose)[: x.ndim])
    if shape is not None or options.reshape_dims is not None:
        wanted = sizes(shape, options.reshape_dims)
        if options.zero_is_placeholder:
            wanted = [x.shape[axis] if size == 0 and axis < x.ndim else size for axis, size in enumerate(wanted)]
        try:
            x = x.reshape(wanted)
        except RuntimeError:
            raise EngineFails(f"it reshapes {list(x.shape)} to {wanted}") from None
    return x.permute(list(options.second_transpose)[: x.ndim])


def _slice(
    layer: Layer,
    x: Tensor,
    start: Tensor | None = None,
    size: Tensor | None = None,
    stride: Tensor | None = None,
    fill: Tensor | None = None,
    axes: Tensor | None = None,
) -> Tensor:
    options = layer.options
    chosen = sizes(axes, options.axes or range(x.ndim))
    spans = sizes(start, options.start), sizes(size, options.shape), sizes(stride, options.stride)
    if min(spans[1], default=0) < 0:
        raise EngineFails(f"it asks for a slice of size {spans[1]}")
    if 0 in spans[1]:  # nothing is read, so nothing is out of bounds
        lengths = dict(zip(chosen, spans[1], strict=True))
        return x.new_empty([lengths.get(axis, length) for axis, length in enumerate(x.shape)])
    for axis, first, count, step in zip(chosen, *spans, strict=True):
        x = _slice_axis(x, axis % x.ndim, first, count, step, options.mode.name, fill)
    return x


def _slice_axis(x: Tensor, axis: int, first: int, count: int, step: int, mode: str, fill: Tensor | None) -> Tensor:
    length = x.shape[axis]
    last = first + step * (count - 1)
    if 0 <= first <= last < length and step >= 0:  # a view serves, and a step of 0 repeats
        view = x[(slice(None),) * axis + (slice(first, last + 1, step or 1),)]
        return view.expand(*x.shape[:axis], count, *x.shape[axis + 1 :])
    index = first + step * torch.arange(count)
    outside = (index < 0) | (index >= length)
    if mode == "STRICT_BOUNDS" and outside.any():
        raise EngineFails(f"it slices {first} to {last} from an axis of length {length}")
    if mode == "FILL":
        filler = x.new_zeros(()) if fill is None else fill.reshape(()).to(x.dtype)
        x = torch.cat([x, filler.expand(*x.shape[:axis], 1, *x.shape[axis + 1 :])], axis)
        return x.index_select(axis, index.masked_fill(outside, length))
    if mode == "WRAP":
        index = index % length
    elif mode == "REFLECT":
        period = max(2 * length - 2, 1)
        index = torch.minimum(index % period, period - index % period)
    return x.index_select(axis, index.clamp(0, length - 1))


def _concatenation(layer: Layer, *parts: Tensor) -> Tensor:
    axis = layer.options.axis
    if len({(*part.shape[:axis], *part.shape[axis + 1 :]) for part in parts}) > 1:
        raise EngineFails(f"it joins the shapes {[list(part.shape) for part in parts]} along axis {axis}")
    return torch.cat(parts, axis)


def _unsqueeze(layer: Layer, x: Tensor, axes: Tensor) -> Tensor:
    rank = x.ndim + axes.numel()
    for axis in sorted(given % rank for given in axes.flatten().tolist()):
        x = x.unsqueeze(axis)
    return x


def _fill(layer: Layer, shape: Tensor | None = None, alpha: Tensor | None = None, beta: Tensor | None = None) -> Tensor:
    lengths = sizes(shape, layer.options.shape)
    if min(lengths, default=0) < 0:
        raise EngineFails(f"it fills a tensor of size {lengths}")
    if alpha is None:
        alpha = torch.tensor(layer.options.alpha)
    if beta is None:
        beta = torch.tensor(layer.options.beta)
    match layer.options.operation.name:
        case "LINSPACE":
            coordinates = torch.meshgrid([torch.arange(length) for length in lengths], indexing="ij")
            return alpha + sum(step * coordinate for step, coordinate in zip(beta.flatten(), coordinates, strict=True))
        case "RANDOM_UNIFORM":
            return alpha + (beta - alpha) * torch.rand(lengths, generator=torch.Generator().manual_seed(0))
        case "RANDOM_NORMAL":
            return alpha + beta * torch.randn(lengths, generator=torch.Generator().manual_seed(0))
    raise NotSimulated(f"the fill {layer.options.operation.name}")


def _constant(layer: Layer) -> Tensor:
    shape = tuple(layer.options.shape)
    return layer.weights("weights")[: math.prod(shape)].reshape(shape)


def _assertion(layer: Layer, condition: Tensor) -> Tensor:
    if not condition.all():
        raise EngineFails(layer.options.message)
    return condition


LAYERS: LayerFunctions = {
    "CONSTANT": _constant,
    "IDENTITY": lambda _, x: x,
    "CAST": lambda _, x: x,  # every result is cast to the type of its wire
    "SHAPE": lambda _, x: torch.tensor(x.shape, dtype=torch.int64),
    "SHUFFLE": _shuffle,
    "SLICE": _slice,
    "CONCATENATION": _concatenation,
    "SQUEEZE": lambda _, x, axes: x.squeeze(axes.flatten().tolist()),
    "UNSQUEEZE": _unsqueeze,
    "FILL": _fill,
    "ASSERTION": _assertion,
}
