"""How far two sets of outputs are apart."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from splitcheck.report import Difference

_CHUNK = 2**18


def difference(expected: Any, actual: Any) -> Difference:
    ours = _tensors(expected)
    theirs = _tensors(actual)
    if [tensor.shape for tensor in ours] != [tensor.shape for tensor in theirs]:
        return Difference(False, None)
    pairs = list(zip(ours, theirs, strict=True))
    error = max((largest_error(a, b) for a, b in pairs), default=0.0)
    levels = [(a, b) for a, b in pairs if a.dtype == torch.uint8 and a.numel()]
    if levels:
        flips = sum(int((a != b).sum()) for a, b in levels) / sum(a.numel() for a, _ in levels)
    else:
        flips = None
    identical = all(a.dtype == b.dtype and torch.equal(_bits(a), _bits(b)) for a, b in pairs)
    return Difference(identical, error if math.isfinite(error) else None, flips)


def _tensors(outputs: Any) -> list[torch.Tensor]:
    numeric = (leaf for leaf in tree_leaves(outputs) if isinstance(leaf, torch.Tensor | int | float))
    return [torch.as_tensor(leaf).detach().cpu() for leaf in numeric]


def is_inexact(value: Any) -> bool:
    """Whether it is a tensor of floats or complex numbers, or holds one."""
    if isinstance(value, torch.Tensor):
        return value.is_floating_point() or value.is_complex()
    return any(is_inexact(leaf) for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor))


def dense_tensors(result: Any) -> list[torch.Tensor]:
    tensors = (leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor))
    return [tensor for tensor in tensors if tensor.layout == torch.strided and not tensor.is_complex()]


def largest_finite(tensor: torch.Tensor) -> float:
    if tensor.numel():
        return float(tensor.abs().nan_to_num(0, 0).max())
    return 0.0


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.resolve_conj().clone(memory_format=torch.contiguous_format).flatten().view(torch.uint8)


def chunks(*tensors: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
    """Tensors of one shape, flat and in matching chunks, so that working on them takes little memory."""
    first = tensors[0]
    if first.numel() <= _CHUNK:
        yield tuple(tensor.reshape(-1) for tensor in tensors)
        return
    rows = _CHUNK * len(first) // first.numel()
    for parts in zip(*(tensor.split(rows) if rows else tensor for tensor in tensors), strict=True):
        yield from chunks(*parts)


def largest_error(a: torch.Tensor, b: torch.Tensor) -> float:
    """The largest absolute difference. Infinite where only one side is NaN or infinite."""
    return max(_largest_error(*pair) for pair in chunks(*torch.broadcast_tensors(a, b)))


def _largest_error(a: torch.Tensor, b: torch.Tensor) -> float:
    fit_float32 = all(side.is_floating_point() and side.element_size() <= 4 for side in (a, b))
    if fit_float32 and a.numel() and math.isfinite(error := float((a.float() - b.float()).abs_().max())):
        return error
    wide = torch.complex128 if a.is_complex() or b.is_complex() else torch.float64
    if not is_inexact((a, b)):
        wide = torch.int64  # float64 would round large integers
    a = a.to(wide)
    b = b.to(wide)
    differing = (a - b).abs()[(a != b) & ~(a.isnan() & b.isnan())].double().abs()
    if differing.numel():
        return float(differing.nan_to_num(math.inf, math.inf).max())
    return 0.0
