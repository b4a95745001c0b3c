"""Two ways in which a GPU may multiply more coarsely than a layer's types say. TensorRT picks kernels as it builds."""

import enum
import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from splitcheck.toolchain.networks.simulation.layer import Layer

_FACTORS = {"MATRIX_MULTIPLY": 2, "CONVOLUTION": 2, "DECONVOLUTION": 2, "ATTENTION_INPUT": 3}
"""How many of a layer's inputs are multiplied. A bias or a mask comes after them."""
_TERMS_PER_STEP = 16
"""A tensor core adds up this many products before it rounds."""
_MOST_PARTS = 8
Rule = Callable[..., Tensor]


class Kernels(enum.Enum):
    EXACT = enum.auto()
    TF32 = enum.auto()
    """The factors of a float32 product keep 10 bits of their mantissa."""
    FLOAT16_SUMS = enum.auto()
    """A float16 matrix product adds up in float16."""

    def applies_to(self, layer: Layer) -> bool:
        if layer.kind not in _FACTORS:
            return False
        dtype = layer.inputs[0].dtype if layer.inputs[0] else None
        if self == Kernels.TF32:
            return dtype == "FLOAT"
        return self == Kernels.FLOAT16_SUMS and layer.kind == "MATRIX_MULTIPLY" and dtype == "HALF"

    def run(self, rule: Rule, layer: Layer, inputs: list[Tensor | None]) -> Tensor:
        if self == Kernels.TF32:
            return _in_tf32(rule, layer, inputs)
        return _with_float16_sums(rule, layer, *inputs)


def as_tf32(values: Tensor) -> Tensor:
    """Rounds away the last 13 bits of each float32."""
    if values.dtype != torch.float32:
        return values
    return values.view(torch.int32).add(1 << 12).bitwise_and_(-(1 << 13)).view(torch.float32)


def _in_tf32(rule: Rule, layer: Layer, inputs: list[Tensor | None]) -> Tensor:
    def weights(name: str) -> Tensor:
        if name == "kernel":
            return as_tf32(layer.weights(name))
        return layer.weights(name)

    count = _FACTORS[layer.kind]
    factors = [None if factor is None else as_tf32(factor) for factor in inputs[:count]]
    return rule(replace(layer, weights=weights), *factors, *inputs[count:])


def _with_float16_sums(rule: Rule, layer: Layer, left: Tensor | None, right: Tensor | None) -> Tensor:
    """The sum is taken in a few parts. Each part's rounding is scaled to stand for that of all its steps."""
    assert left is not None and right is not None
    left_axis = -2 if layer.options.op0.name == "TRANSPOSE" else -1
    right_axis = -2 if layer.options.op1.name == "NONE" else -1
    steps = max(math.ceil(left.shape[left_axis] / _TERMS_PER_STEP), 1)
    parts = min(steps, _MOST_PARTS)
    total = torch.zeros(())
    for factors in zip(left.tensor_split(parts, left_axis), right.tensor_split(parts, right_axis), strict=True):
        total = total + rule(layer, *factors)
        total += (total.half().float() - total) * math.sqrt(steps / parts)
    return total
