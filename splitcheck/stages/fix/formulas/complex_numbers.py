"""Operators on complex tensors, as arithmetic on their real and imaginary parts.

Like PyTorch, these make a complex number of a real operand, and then compute with its imaginary zero. That decides the
sign of a zero, and so of an angle of π.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from splitcheck.graph import nodes
from splitcheck.graph.nodes import aten
from splitcheck.graph.operator_kinds import MOVES
from splitcheck.stages.fix.forms import ANY_LAYOUT
from splitcheck.stages.fix.formulas.pointwise import angle, hypot


@dataclass(frozen=True)
class Parts:
    real: Any
    imaginary: Any


def _parts_of(value: Any, dtype: torch.dtype) -> Parts:
    if isinstance(value, Parts):
        return Parts(value.real.to(dtype), value.imaginary.to(dtype))
    if isinstance(value, Tensor):
        return Parts(value.to(dtype), torch.zeros_like(value, dtype=dtype))
    if isinstance(value, complex):
        return Parts(value.real, value.imag)
    return Parts(value, 0.0)


def _linear(operator: Any, dtype: torch.dtype, first: Any, *args: Any, **kwargs: Any) -> Any:
    """It does the same to each part. The parts have other strides than the whole had, so a view may need a copy."""
    operator = ANY_LAYOUT.get(operator, operator)
    if isinstance(first, list | tuple):
        first = [_parts_of(piece, dtype) for piece in first]
    else:
        first = _parts_of(first, dtype)
    kwargs.pop("dtype", None)
    real = operator(tree_map_only(Parts, lambda parts: parts.real, first), *args, **kwargs)
    imaginary = operator(tree_map_only(Parts, lambda parts: parts.imaginary, first), *args, **kwargs)
    if isinstance(real, Tensor):
        return Parts(real, imaginary)
    return [Parts(*pair) for pair in zip(real, imaginary, strict=True)]


def _product(times: Callable[[Any, Any], Any], left: Parts, right: Parts) -> Parts:
    real = times(left.real, right.real) - times(left.imaginary, right.imaginary)
    return Parts(real, times(left.real, right.imaginary) + times(left.imaginary, right.real))


def _multiplied(operator: Any, dtype: torch.dtype, left: Any, right: Any) -> Parts:
    return _product(operator.overloadpacket, _parts_of(left, dtype), _parts_of(right, dtype))


def _einsum(_: Any, dtype: torch.dtype, equation: str, operands: list[Any], path: Any = None) -> Parts:
    left, right = (_parts_of(operand, dtype) for operand in operands)
    return _product(lambda first, second: torch.einsum(equation, first, second), left, right)


def _sum(dtype: torch.dtype, left: Any, right: Any, factor: Any) -> Parts:
    left = _parts_of(left, dtype)
    right = _product(lambda first, second: first * second, _parts_of(factor, dtype), _parts_of(right, dtype))
    return Parts(left.real + right.real, left.imaginary + right.imaginary)


def _quotient(_: Any, dtype: torch.dtype, left: Any, right: Any) -> Parts:
    """Smith's method, in which no square overflows."""
    top = _parts_of(left, dtype)
    bottom = _parts_of(right, dtype)
    a, b = top.real, top.imaginary
    c, d = (part if isinstance(part, Tensor) else a.new_ones(()) * part for part in (bottom.real, bottom.imaginary))
    is_flat = c.abs() >= d.abs()
    ratio = torch.where(is_flat, d / c, c / d)
    scale = 1 / torch.where(is_flat, c + d * ratio, d + c * ratio)
    real = torch.where(is_flat, a + b * ratio, a * ratio + b) * scale
    imaginary = torch.where(is_flat, b - a * ratio, b * ratio - a) * scale
    is_by_zero = (c == 0) & (d == 0)
    return Parts(torch.where(is_by_zero, a / c.abs(), real), torch.where(is_by_zero, b / d.abs(), imaginary))


def _exp(_: Any, dtype: torch.dtype, z: Parts) -> Parts:
    """In two factors, since the length can overflow where a part does not."""
    root = (z.real / 2).exp()
    imaginary = torch.where(z.imaginary == 0, z.imaginary, root * z.imaginary.sin() * root)
    has_no_angle = (z.real == -torch.inf) & ~(z.imaginary.abs() < torch.inf)
    return Parts(*(part.masked_fill(has_no_angle, 0) for part in (root * z.imaginary.cos() * root, imaginary)))


FORMULAS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys(MOVES, _linear),
    **dict.fromkeys(
        nodes.packets("mT neg sum mean cumsum fft_fftshift fft_ifftshift resolve_conj lift_fresh_copy detach_"), _linear
    ),
    **dict.fromkeys(nodes.packets("mul matmul mm bmm"), _multiplied),
    **dict.fromkeys(nodes.packets("conj _conj conj_physical"), lambda _, dtype, z: Parts(z.real, -z.imaginary)),
    **dict.fromkeys(nodes.CASTS, lambda _, dtype, value, *args, **kwargs: _parts_of(value, dtype)),
    aten.einsum: _einsum,
    aten.div: _quotient,
    aten.add: lambda _, dtype, left, right, alpha=1: _sum(dtype, left, right, alpha),
    aten.sub: lambda _, dtype, left, right, alpha=1: _sum(dtype, left, right, -alpha),
    aten.exp: _exp,
    aten.polar: lambda _, dtype, length, turn: Parts(length * turn.cos(), length * turn.sin()),
    aten.complex: lambda _, dtype, real, imaginary: Parts(*torch.broadcast_tensors(real, imaginary)),
    aten.view_as_complex: lambda _, dtype, pairs: Parts(pairs[..., 0], pairs[..., 1]),
}
"""By packet. Each takes the operator, the type of its result's parts, and its arguments, with `Parts` for each complex
tensor."""

ENDS: dict[Any, Callable[[Parts], Tensor]] = {
    aten.view_as_real: lambda z: torch.stack([z.real, z.imaginary], -1),
    aten.real: lambda z: z.real,
    aten.imag: lambda z: z.imaginary,
    aten.abs: lambda z: hypot(z.real, z.imaginary),
    aten.angle: lambda z: angle(z.real, z.imaginary),
}
"""These make a real tensor of a complex one."""
