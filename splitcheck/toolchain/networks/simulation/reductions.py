"""Layers that combine values along whole axes."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from splitcheck.toolchain.networks.simulation.layer import EngineFails, Layer, LayerFunctions, NotSimulated, axes_of

_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "MAX": torch.amax,
    "MIN": torch.amin,
    "PROD": torch.prod,
    "SUM": torch.sum,
    "AVG": torch.sum,
}


def _reduce(layer: Layer, x: Tensor) -> Tensor:
    axes = axes_of(layer.options.axes)
    operation = layer.options.op.name
    count = math.prod(x.shape[axis] for axis in axes)
    for axis in axes:
        x = _REDUCTIONS[operation](x, axis, keepdim=True)
    if operation == "AVG":
        x = x.div(count, rounding_mode=None if x.is_floating_point() else "trunc")
    if layer.options.keep_dims:
        return x
    return x.squeeze(axes)


def _cumulative(layer: Layer, x: Tensor, axis: Tensor) -> Tensor:
    along = int(axis)
    if layer.options.reverse:
        sums = x.flip(along).cumsum(along).flip(along)
    else:
        sums = x.cumsum(along)
    if layer.options.exclusive:
        return sums - x
    return sums


def _as_matrix(operand: Tensor, operation: str, vector_axis: int) -> Tensor:
    if operation == "TRANSPOSE":
        return operand.mT
    if operation == "VECTOR":
        return operand.unsqueeze(vector_axis)
    return operand


def _matrix_multiply(layer: Layer, a: Tensor, b: Tensor) -> Tensor:
    left = layer.options.op0.name
    right = layer.options.op1.name
    a = _as_matrix(a, left, vector_axis=-2)
    b = _as_matrix(b, right, vector_axis=-1)
    if a.shape[-1] != b.shape[-2]:
        raise EngineFails(f"it multiplies matrices of the shapes {list(a.shape)} and {list(b.shape)}")
    return (a @ b).squeeze([axis for axis, side in ((-2, left), (-1, right)) if side == "VECTOR"])


def _normalization(layer: Layer, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    axes = axes_of(layer.options.axes)
    groups = layer.options.num_groups
    grouped = x
    if groups > 1:  # the channels of a group are one more axis to reduce, and may share a scale and a bias
        grouped = x.unflatten(1, (groups, -1))
        axes = [2, *(axis + 1 for axis in axes)]
        scale, bias = (tensor.repeat_interleave(x.shape[1] // tensor.shape[1], 1) for tensor in (scale, bias))
    centred = grouped - grouped.mean(axes, True)
    normal = centred / (centred.square().mean(axes, True) + layer.options.epsilon).sqrt()
    return torch.addcmul(bias, normal.reshape(x.shape), scale)


def _attention(layer: Layer, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
    """It does not scale the scores: the converter scales the query."""
    options = layer.options.attention
    if options.norm_op.name != "SOFTMAX":
        raise NotSimulated("attention with no softmax")
    key, value = (tensor.repeat_interleave(query.shape[1] // tensor.shape[1], 1) for tensor in (key, value))
    scores = query @ key.mT
    if options.causal_kind.name != "NONE":
        rows, columns = scores.shape[-2:]
        diagonal = columns - rows if options.causal_kind.name == "LOWER_RIGHT" else 0
        mask = torch.ones(rows, columns, dtype=torch.bool).tril(diagonal)
    if mask is not None:
        if mask.dtype == torch.bool:
            scores = scores.where(mask, -math.inf)
        else:
            scores = scores + mask
    return scores.softmax(-1) @ value


LAYERS: LayerFunctions = {
    "REDUCE": _reduce,
    "CUMULATIVE": _cumulative,
    "SOFTMAX": lambda layer, x: x.softmax(*axes_of(layer.options.axes)),
    "MATRIX_MULTIPLY": _matrix_multiply,
    "NORMALIZATION": _normalization,
    "ATTENTION_INPUT": _attention,
    "ATTENTION_OUTPUT": lambda _, x: x,
}
