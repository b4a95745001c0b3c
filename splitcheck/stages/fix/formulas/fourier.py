"""Fourier transforms as products with sines and cosines."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.cuda_kernels import HALVES
from splitcheck.graph.execution.difference import largest_finite
from splitcheck.graph.nodes import aten
from splitcheck.stages.fix.decomposing import decomposed
from splitcheck.stages.fix.rule import Declined, Expected, Form, finite_in_both, require_within

LONGEST = 2048
TOLERANCE = 2e-5
NOT_FINITE = "A signal that is not finite gives other values than PyTorch's"
_ONLY_FLOAT32 = f"only float32 transforms of a fixed length up to {LONGEST} are rewritten"
Product = Callable[[Tensor, Tensor], Tensor]
Complex = tuple[Tensor, Tensor | None]


def is_transform(node: Node) -> bool:
    name = nodes.op_name(node)
    return name.startswith("aten.fft_") and "shift" not in name and "freq" not in name


def transform(node: Node, product: Product) -> Form | None:
    """torch's own code sees to padding and scaling, and ends in one of three operators."""
    operator: Any = node.target
    if not is_transform(node):
        return None
    if nodes.dtype(node.args[0]) in HALVES:  # autocast widens the signal, and the graph does not show it
        raise Declined(_ONLY_FLOAT32)
    takes_real = nodes.op_name(node).startswith(("aten.fft_rfft", "aten.fft_ihfft", "aten.fft_fft.", "aten.fft_ifft."))

    def whole(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not (takes_real or x.is_complex()):
            x = _complex(x.to(torch.result_type(x, 1.0)), None)
        return operator.decompose(x, *args, **kwargs)

    formulas: dict[Any, Any] = {
        operator: whole,
        aten._fft_r2c.default: lambda x, dims, scaling, half: _to_complex(product, x, dims, scaling, True, half),
        aten._fft_c2c.default: functools.partial(_to_complex, product),
        aten._fft_c2r.default: functools.partial(_to_real, product),
        **dict.fromkeys([aten._conj.default, aten._conj_physical.default], _conjugate),
    }
    return decomposed(node, formulas)


def _to_complex(
    product: Product, x: Tensor, dims: Sequence[int], scaling: int, forward: bool, onesided: bool = False
) -> Tensor:
    parts = _parts(x)
    for dim in reversed(dims):
        length = x.shape[dim]
        bins = length // 2 + 1 if onesided and dim == dims[-1] else length
        parts = _along(product, parts, dim, length, bins, scaling, forward)
    return _complex(*parts)


def _to_real(product: Product, x: Tensor, dims: Sequence[int], scaling: int, length: int) -> Tensor:
    parts: Any = _parts(x)
    *others, last = dims
    for dim in others:
        parts = _along(product, parts, dim, x.shape[dim], x.shape[dim], scaling, forward=False)
    bins = torch.arange(x.shape[last]).reshape(-1, *[1] * (x.ndim - 1 - last % x.ndim))
    twice = 1 + (bins * 2 % length != 0).float()  # most bins stand for their mirror images too
    return _along(product, (parts[0] * twice, parts[1] * twice), last, length, length, scaling, forward=False)[0]


def _along(product: Product, parts: Complex, dim: int, length: int, bins: int, scaling: int, forward: bool) -> Complex:
    """`scaling` is 0 for none, 1 for the root of the length, and 2 for the length."""
    if not isinstance(length, int) or length > LONGEST or parts[0].dtype != torch.float32:
        raise Declined(_ONLY_FLOAT32)
    turns = (torch.arange(parts[0].shape[dim])[:, None] * torch.arange(bins) % length).float() / length
    angles = turns * (-2 if forward else 2) * torch.pi
    scale = length ** (-scaling / 2)
    cos = angles.cos() * scale
    sin = angles.sin() * scale * (turns != 0.5)  # or rounding would decide between an angle of π and one of -π

    def times(part: Tensor, basis: Tensor) -> Tensor:
        return product(part.movedim(dim, -1), basis).movedim(-1, dim)

    real, imaginary = parts
    if imaginary is None:
        return times(real, cos), times(real, sin)
    return times(real, cos) - times(imaginary, sin), times(real, sin) + times(imaginary, cos)


def _parts(x: Tensor) -> Complex:
    if x.is_complex():
        return (torch.view_as_real(x)[..., 0], torch.view_as_real(x)[..., 1])
    return (x, None)


def _complex(real: Tensor, imaginary: Tensor | None) -> Tensor:
    return torch.view_as_complex(torch.stack([real, torch.zeros_like(real) if imaginary is None else imaginary], -1))


def _conjugate(x: Tensor) -> Tensor:
    real, imaginary = torch.view_as_real(x).unbind(-1)
    return _complex(real, -imaginary)


class Spectrum(Expected):
    """Errors go by the largest value. A signal with a sample that is not finite has no spectrum, on either side."""

    def require(self, index: int, actual: Tensor) -> None:
        expected = self.result
        if not expected.isfinite().all():
            expected, actual = finite_in_both(expected, actual)
        require_within(TOLERANCE * largest_finite(expected), expected, actual, "PyTorch's FFT")
