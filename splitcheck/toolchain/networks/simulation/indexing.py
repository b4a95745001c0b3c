"""Layers that read or write at indices. A negative index counts from the end."""

import torch
from torch import Tensor

from splitcheck.toolchain.networks.simulation.layer import (
    Layer,
    LayerFunctions,
    NotSimulated,
    axes_of,
    require_broadcast,
)


def _gather(layer: Layer, data: Tensor, indices: Tensor) -> Tensor:
    """An index that is out of bounds reads zero."""
    mode = layer.options.mode.name
    axis = layer.options.axis
    if layer.options.num_elementwise_dims:
        raise NotSimulated("a gather with elementwise dimensions")
    if mode == "ND":
        index, inside = _bounded(indices, torch.tensor(data.shape[: indices.shape[-1]]))
        picked = data[index.unbind(-1)]
        inside = inside.all(-1)
        trailing = picked.ndim - inside.ndim
    else:
        index, inside = _bounded(indices, torch.tensor(data.shape[axis]))
        if mode == "ELEMENT":
            picked = data.gather(axis, index)
            trailing = 0
        else:
            shape = (*data.shape[:axis], *index.shape, *data.shape[axis + 1 :])
            picked = data.index_select(axis, index.flatten()).reshape(shape)
            trailing = data.ndim - axis - 1
    return picked.masked_fill(~inside.reshape(inside.shape + (1,) * trailing), 0)


def _scatter(layer: Layer, data: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """TensorRT leaves open which of several writes to one place stays. Here it is the last."""
    by_element = layer.options.mode.name == "ELEMENT"
    if by_element:
        lengths = data.shape[layer.options.axis]
    else:
        lengths = data.shape[: indices.shape[-1]]
    index, inside = _bounded(indices, torch.tensor(lengths))
    if not inside.all():
        raise NotSimulated("a scatter out of bounds, whose result TensorRT leaves undefined")
    if by_element:
        return data.scatter(layer.options.axis, index, updates)
    return data.index_put(index.unbind(-1), updates)


def _bounded(indices: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Indices that are safe to use, and which of them were in bounds."""
    index = torch.where(indices < 0, indices.long() + lengths, indices.long())
    inside = (index >= 0) & (index < lengths)
    return index * inside, inside


def _top_k(layer: Layer, x: Tensor, k: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """TensorRT leaves the order of ties open. Here the first comes first."""
    (axis,) = axes_of(layer.options.axes)
    count = layer.options.k if k is None else int(k)
    values, indices = x.sort(dim=axis, descending=layer.options.op.name == "MAX", stable=True)
    return values.narrow(axis, 0, count), indices.narrow(axis, 0, count)


def _select(layer: Layer, condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    require_broadcast(condition, then, otherwise)
    return torch.where(condition, then, otherwise)


def _cache_update(layer: Layer, cache: Tensor, update: Tensor, starts: Tensor) -> Tensor:
    cache = cache.clone()
    for batch, start in enumerate(starts.tolist()):
        cache[batch].narrow(1, start, update.shape[2]).copy_(update[batch])
    return cache


LAYERS: LayerFunctions = {
    "GATHER": _gather,
    "SCATTER": _scatter,
    "TOPK": _top_k,
    "SELECT": _select,
    "NON_ZERO": lambda _, x: x.nonzero().T,
    "KV_CACHE_UPDATE": _cache_update,
}
