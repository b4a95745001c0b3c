"""Operators on complex tensors, as arithmetic on their real and imaginary parts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from splitcheck.graph import nodes
from splitcheck.graph.nodes import aten
from splitcheck.graph.operator_kinds import MOVES


@dataclass(frozen=True)
class Parts:
    real: Any
    imaginary: Any


def parts_of(value: Any) -> Parts:
    if isinstance(value, Parts):
        return value
    if isinstance(value, Tensor):
        return Parts(value, torch.zeros_like(value))
    return Parts(complex(value).real, complex(value).imag)


def _linear(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """It does the same to each part."""
    if isinstance(args[0], list | tuple):
        args = (list(map(parts_of, args[0])), *args[1:])
    real_args, real_kwargs = tree_map_only(Parts, lambda parts: parts.real, (args, kwargs))
    imaginary_args, imaginary_kwargs = tree_map_only(Parts, lambda parts: parts.imaginary, (args, kwargs))
    real = operator(*real_args, **real_kwargs)
    imaginary = operator(*imaginary_args, **imaginary_kwargs)
    if isinstance(real, Tensor):
        return Parts(real, imaginary)
    return [Parts(*pair) for pair in zip(real, imaginary, strict=True)]


def _move(operator: Any, *args: Any, **kwargs: Any) -> Any:
    """The parts have other strides than the whole had."""
    is_strict = operator in (aten.view.default, aten._unsafe_view.default)
    return _linear(aten.reshape.default if is_strict else operator, *args, **kwargs)


def _product(times: Callable[[Any, Any], Any], left: Any, right: Any) -> Parts:
    if not isinstance(right, Parts | complex):
        left = parts_of(left)
        return Parts(times(left.real, right), times(left.imaginary, right))
    right = parts_of(right)
    if not isinstance(left, Parts):
        return Parts(times(left, right.real), times(left, right.imaginary))
    real = times(left.real, right.real) - times(left.imaginary, right.imaginary)
    return Parts(real, times(left.real, right.imaginary) + times(left.imaginary, right.real))


def _einsum(_: Any, equation: str, operands: list[Any], path: Any = None) -> Parts:
    return _product(lambda left, right: torch.einsum(equation, left, right), *operands)


def _sum(left: Any, right: Any, factor: Any) -> Parts:
    left = parts_of(left)
    right = parts_of(right)
    return Parts(left.real + factor * right.real, left.imaginary + factor * right.imaginary)


def _quotient(_: Any, left: Any, right: Any) -> Parts:
    if not isinstance(right, Parts | complex):
        return _product(torch.div, left, right)
    right = parts_of(right)
    power = right.real * right.real + right.imaginary * right.imaginary
    return _product(torch.div, _product(torch.mul, left, Parts(right.real, -right.imaginary)), power)


def _polar(length: Tensor, angle: Tensor) -> Parts:
    return Parts(length * angle.cos(), length * angle.sin())


def _cast(_: Any, value: Any, *args: Any, **kwargs: Any) -> Parts:
    """The part's own cast follows at the end of the stretch."""
    return parts_of(value)


FORMULAS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys(MOVES, _move),
    **dict.fromkeys(
        nodes.packets("neg sum mean cumsum fft_fftshift fft_ifftshift resolve_conj lift_fresh_copy detach_"), _linear
    ),
    **dict.fromkeys(nodes.packets("mul matmul mm bmm"), _product),
    **dict.fromkeys(nodes.packets("conj _conj conj_physical"), lambda _, z: Parts(z.real, -z.imaginary)),
    **dict.fromkeys(nodes.CASTS, _cast),
    aten.einsum: _einsum,
    aten.div: _quotient,
    aten.add: lambda _, left, right, alpha=1: _sum(left, right, alpha),
    aten.sub: lambda _, left, right, alpha=1: _sum(left, right, -alpha),
    aten.exp: lambda _, z: _polar(z.real.exp(), z.imaginary),
    aten.polar: lambda _, length, angle: _polar(length, angle),
    aten.complex: lambda _, real, imaginary: Parts(*torch.broadcast_tensors(real, imaginary)),
    aten.view_as_complex: lambda _, pairs: Parts(pairs[..., 0], pairs[..., 1]),
}
"""By packet. Each takes the operator and its arguments, with `Parts` for each complex tensor."""

ENDS: dict[Any, Callable[[Parts], Tensor]] = {
    aten.view_as_real: lambda z: torch.stack([z.real, z.imaginary], -1),
    aten.real: lambda z: z.real,
    aten.imag: lambda z: z.imaginary,
    aten.abs: lambda z: (z.real * z.real + z.imaginary * z.imaginary).sqrt(),
    aten.angle: lambda z: torch.atan2(z.imaginary, z.real),
}
"""These make a real tensor of a complex one."""
