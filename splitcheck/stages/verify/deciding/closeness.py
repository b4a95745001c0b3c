"""Whether two results of one operator are the same, but for rounding. docs/reference/verify.md states these rules."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from splitcheck.graph.execution.difference import is_inexact, largest_error, largest_finite
from splitcheck.report import human_text
from splitcheck.stages.verify.deciding.findings import Mismatch

TOLERANCE = {torch.float16: 4e-3, torch.bfloat16: 3e-2}
FULL_PRECISION = 5e-5
_SHOWN = 4


def tolerance_of(values: Iterable[Any]) -> float:
    """The tolerance of the coarsest type among the values."""
    dtypes = (value.dtype for value in values if isinstance(value, Tensor))
    return max((TOLERANCE.get(dtype, FULL_PRECISION) for dtype in dtypes), default=FULL_PRECISION)


def spacing(dtype: torch.dtype | None) -> float:
    """The smallest difference that a type can hold. 0 for any but a floating-point type."""
    if dtype is None or not (dtype.is_floating_point or dtype.is_complex):
        return 0.0
    return torch.finfo(dtype).smallest_normal * torch.finfo(dtype).eps


def as_tensor(value: Any) -> Tensor:
    """A Python float keeps its digits."""
    return torch.as_tensor(value, dtype=torch.float64 if isinstance(value, float) else None)


def like(expected: Any, actual: Tensor) -> Tensor:
    """The value as a dense tensor in the form of `actual`: a complex number as a pair, a number as a vector of one."""
    tensor = as_tensor(expected).to_dense()
    if tensor.is_complex() and not actual.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    if tensor.is_floating_point() and tensor.element_size() == 1:  # torch has no arithmetic for 8-bit floats
        tensor = tensor.float()
    if isinstance(expected, Tensor) or actual.numel() != 1:
        return tensor
    return tensor.reshape(actual.shape)


def mismatch(expected: Tensor, actual: Tensor, tolerance: float, slack: Tensor | float = 0.0) -> Mismatch | None:
    if expected.shape != actual.shape:
        message = f"its result has the shape {list(actual.shape)}, and should have {list(expected.shape)}"
        return Mismatch(message, is_fatal=True)
    can_be_equal = expected.dtype == actual.dtype and actual.dtype != torch.complex32  # `equal` has no kernel for it
    if can_be_equal and torch.equal(expected, actual):
        return None
    wide = torch.promote_types(torch.promote_types(expected.dtype, actual.dtype), torch.int64)
    if is_inexact(expected):
        wide = torch.promote_types(wide, torch.float32)
    elif is_inexact(actual):
        wide = torch.float64  # float32 would round a large integer
    a = expected.to(wide)
    b = actual.to(wide)
    wrong = (a != b) & ~(a.isnan() & b.isnan())
    if is_inexact(expected):
        allowed = tolerance * (a.abs() + min(largest_finite(a), 1)) + slack + 2 * spacing(expected.dtype)
        wrong &= ~(a.isfinite() & ((a - b).abs() <= allowed))
    if not wrong.any():
        return None
    error = largest_error(a[wrong], b[wrong])
    wanted, got = (tuple(map(_as_text, side[wrong][:_SHOWN].tolist())) for side in (expected, actual))
    count = int(wrong.sum())
    message = f"{count} of {human_text.count(wrong.numel(), 'value')} {'differs' if count == 1 else 'differ'}"
    return Mismatch(message, error if math.isfinite(error) else None, wanted, got)


def _as_text(number: complex) -> str:
    if isinstance(number, int):
        return str(number)
    return f"{number:.7g}"
