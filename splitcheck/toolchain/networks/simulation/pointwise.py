"""Layers that work on each element alone."""

from collections.abc import Callable

import torch
from torch import Tensor

from splitcheck.toolchain.networks.simulation.layer import Layer, LayerFunctions, require_broadcast

_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "EXP": torch.exp, "LOG": torch.log, "SQRT": torch.sqrt, "RECIP": torch.reciprocal, "ERF": torch.erf,
    "ABS": torch.abs, "NEG": torch.neg, "SIGN": torch.sign, "NOT": torch.logical_not,
    "SIN": torch.sin, "COS": torch.cos, "TAN": torch.tan, "SINH": torch.sinh, "COSH": torch.cosh,
    "ASIN": torch.asin, "ACOS": torch.acos, "ATAN": torch.atan,
    "ASINH": torch.asinh, "ACOSH": torch.acosh, "ATANH": torch.atanh,
    "CEIL": torch.ceil, "FLOOR": torch.floor, "ROUND": torch.round, "ISINF": torch.isinf, "ISNAN": torch.isnan,
}  # fmt: skip
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "SUM": torch.add, "SUB": torch.sub, "PROD": torch.mul, "POW": torch.pow,
    "MAX": torch.maximum, "MIN": torch.minimum,
    "AND": torch.logical_and, "OR": torch.logical_or, "XOR": torch.logical_xor,
    "EQUAL": torch.eq, "GREATER": torch.gt, "LESS": torch.lt,
    "DIV": lambda a, b: a / b if a.is_floating_point() else a.div(b, rounding_mode="trunc"),
    "FLOOR_DIV": lambda a, b: (a / b).floor() if a.is_floating_point() else a // b,
}  # fmt: skip
_ACTIVATIONS: dict[str, Callable[[Tensor, float, float], Tensor]] = {
    "RELU": lambda x, alpha, beta: x.clamp(min=0),
    "SIGMOID": lambda x, alpha, beta: 1 / (1 + (-x).exp()),
    "TANH": lambda x, alpha, beta: x.tanh(),
    "LEAKY_RELU": lambda x, alpha, beta: x.where(x >= 0, alpha * x),
    "ELU": lambda x, alpha, beta: x.where(x >= 0, alpha * x.expm1()),
    "SELU": lambda x, alpha, beta: beta * x.where(x > 0, alpha * x.expm1()),
    "SOFTSIGN": lambda x, alpha, beta: x / (1 + x.abs()),
    "SOFTPLUS": lambda x, alpha, beta: alpha * (beta * x).logaddexp(x.new_zeros(())),
    "CLIP": lambda x, alpha, beta: x.clamp(max=beta).clamp(min=alpha),
    "HARD_SIGMOID": lambda x, alpha, beta: (alpha * x + beta).clamp(0, 1),
    "SCALED_TANH": lambda x, alpha, beta: alpha * (beta * x).tanh(),
    "THRESHOLDED_RELU": lambda x, alpha, beta: x.where(x > alpha, 0),
    "GELU_ERF": lambda x, alpha, beta: x / 2 * (1 + (x / 2**0.5).erf()),
    "GELU_TANH": lambda x, alpha, beta: x / 2 * (1 + ((2 / torch.pi) ** 0.5 * (x + 0.044715 * x**3)).tanh()),
}


def _elementwise(layer: Layer, a: Tensor, b: Tensor) -> Tensor:
    require_broadcast(a, b)
    return _BINARY[layer.options.op.name](a, b)


def _activation(layer: Layer, x: Tensor) -> Tensor:
    return _ACTIVATIONS[layer.options.type.name](x, layer.options.alpha, layer.options.beta)


def _scale(layer: Layer, x: Tensor) -> Tensor:
    axis = layer.options.channel_axis
    shapes = {"UNIFORM": (), "CHANNEL": (-1,) + (1,) * (x.ndim - axis - 1), "ELEMENTWISE": x.shape[axis:]}

    def coefficient(name: str, default: int) -> Tensor | int:
        values = layer.weights(name)
        if values.numel():
            return values.reshape(shapes[layer.options.mode.name]).to(x.dtype)
        return default

    return (x * coefficient("scale", 1) + coefficient("shift", 0)) ** coefficient("power", 1)


LAYERS: LayerFunctions = {
    "UNARY": lambda layer, x: _UNARY[layer.options.op.name](x),
    "ELEMENTWISE": _elementwise,
    "ACTIVATION": _activation,
    "PARAMETRIC_RELU": lambda _, x, slopes: x.where(x >= 0, slopes * x),
    "SCALE": _scale,
}
