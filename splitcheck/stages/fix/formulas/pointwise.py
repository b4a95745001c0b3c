"""Functions of single numbers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten
prims = torch.ops.prims


def hypot(x: Tensor, y: Tensor) -> Tensor:
    """Scaled by the larger side, so that no square overflows. An infinite side wins over NaN."""
    x, y = torch.broadcast_tensors(x, y)
    large = torch.maximum(x.abs(), y.abs())
    small = torch.minimum(x.abs(), y.abs())
    ratio = small / torch.where(large == 0, 1.0, large)
    return torch.where(x.isinf() | y.isinf(), torch.inf, large * (1 + ratio * ratio).sqrt())


def _erfcx(x: Tensor) -> Tensor:
    """`1 - erf(x)` would lose the tail, so from 2 on it is Laplace's continued fraction."""
    far = x.clamp(min=2)
    fraction = far
    for term in range(14, 0, -1):
        fraction = far + (term / 2) / fraction
    return torch.where(x < 2, (1 - x.erf()) * (x * x).exp(), 1 / (fraction * torch.pi**0.5))


def _erfc(x: Tensor) -> Tensor:
    return torch.where(x < 2, 1 - x.erf(), (-x * x).exp() * _erfcx(x))


def angle(real: Tensor, imaginary: Tensor) -> Tensor:
    """Torch-TensorRT's `atan2` takes no notice of the sign of a zero."""
    above = torch.atan2(imaginary.abs(), real)
    return torch.where((imaginary < 0) | (imaginary.reciprocal() < 0), -above, above)


def _angle(x: Tensor) -> Tensor:
    if x.is_complex():
        return angle(*torch.view_as_real(x).unbind(-1))
    return torch.where(x.isnan(), x, (x < 0).to(x.dtype) * torch.pi)


def _abs(x: Tensor) -> Tensor:
    if x.is_complex():
        return hypot(*torch.view_as_real(x).unbind(-1))
    return torch.where(x > 0, x, 0 - x)  # `-x` would make a negative zero


FORMULAS: dict[Any, Callable[..., Any]] = {
    aten.abs.default: _abs,
    aten.angle.default: _angle,
    aten.polar.default: lambda r, turn: torch.view_as_complex(torch.stack([r * turn.cos(), r * turn.sin()], -1)),
    prims.hypot.default: hypot,
    prims.erfc.default: _erfc,
    prims.erfcx.default: _erfcx,
    prims.exp2.default: lambda x: torch.pow(2.0, x),
    prims.fmax.default: lambda x, y: torch.where(y.isnan() | (x > y), x, y),
    prims.fmin.default: lambda x, y: torch.where(y.isnan() | (x < y), x, y),
    prims.signbit.default: lambda x: (x < 0) | (x.float().reciprocal() < 0),  # the second is for -0.0
}
