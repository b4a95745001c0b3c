"""Whether a value is that of one PyTorch operator, but for rounding. docs/reference/verify.md states these rules."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import Call, is_seeded
from splitcheck.graph.execution.difference import chunks, is_inexact, largest_error, largest_finite
from splitcheck.graph.resize.weights import POSITION_SLACK
from splitcheck.report import human_text
from splitcheck.stages.verify.choices import orders_equal_values
from splitcheck.stages.verify.findings import Mismatch

TOLERANCE = {torch.float16: 4e-3, torch.bfloat16: 3e-2}
FULL_PRECISION = 5e-5
_NUDGES = 3
_SHOWN = 4


class Reference:
    """Runs a call. Its results are then the measure of other ways to compute them."""

    def __init__(self, call: Call, least_tolerance: float = FULL_PRECISION) -> None:
        self.call = call
        self.result = call.run()
        self.is_random = is_seeded(call.node) and not torch.equal(torch.get_rng_state(), _unused_generator())
        self.leaves = tree_leaves(self.result)
        self.tolerance = max(least_tolerance, tolerance_of([*self.leaves, *tree_leaves(call.args)]))

    def mismatch(self, index: int, actual: Tensor) -> Mismatch | None:
        """How `actual` differs from the result's leaf of this index. The cheap excuses are tried first."""
        expected = like(self.leaves[index], actual)
        is_comparable = expected.shape == actual.shape
        if is_comparable and is_inexact(expected) and self._is_half_rounding(expected, actual):
            return None
        found = mismatch(expected, actual, self.tolerance, self._resize_slack())
        if not found or not is_comparable:
            return found
        if not is_inexact(expected):
            holds_positions = index == len(self.leaves) - 1  # the values of a sort can be integers too
            if holds_positions and orders_equal_values(self.call, expected, actual):
                return None
            return found
        slack = self._resize_slack() + 2 * like(self._sensitivity[index], actual).abs()
        return mismatch(expected, actual, self.tolerance, slack)

    def _is_half_rounding(self, expected: Tensor, actual: Tensor) -> bool:
        """Whether a result in half precision is off by no more than the rounding of its largest value."""
        if self.tolerance <= FULL_PRECISION:
            return False
        return largest_error(expected, actual) <= self.tolerance * largest_finite(expected)

    def _resize_slack(self) -> float:
        if "upsample" not in nodes.op_name(self.call.node) or "nearest" in nodes.op_name(self.call.node):
            return 0.0
        image = self.call.args[0]
        return POSITION_SLACK * sum(image.shape[2:]) * largest_finite(image)

    @cached_property
    def _sensitivity(self) -> dict[int, Tensor]:
        """How far each result moves when the inputs move by the tolerance: far where a sum cancels, or at a step."""
        unmoved = self._nudged(0, 0)
        spread = dict[int, Tensor]()
        for seed in range(_NUDGES):
            for direction in (1, -1):
                for index, (old, new) in enumerate(zip(unmoved, self._nudged(seed, direction), strict=True)):
                    if is_inexact(old):
                        moved = (new - old if new.shape == old.shape else old - old).nan_to_num(0, 0, 0)
                        most = spread.get(index, moved)
                        spread[index] = moved.where(moved.abs() > most.abs(), most)
        return spread

    def _nudged(self, seed: int, direction: int) -> list[Any]:
        generator = torch.Generator().manual_seed(seed)

        def nudged(tensor: Tensor) -> Tensor:
            if not is_inexact(tensor):
                return tensor.clone()
            shares = torch.rand(tensor.shape, generator=generator) * 2 - 1
            return (tensor * (1 + direction * self.tolerance * shares)).to(tensor.dtype)

        args, kwargs = tree_map_only(Tensor, nudged, (self.call.args, self.call.kwargs))
        results = tree_leaves(replace(self.call, args=args, kwargs=kwargs).run())
        return [torch.as_tensor(result) if isinstance(result, float) else result for result in results]


def tolerance_of(values: Iterable[Any]) -> float:
    """The tolerance of the coarsest type among the values."""
    dtypes = (value.dtype for value in values if isinstance(value, Tensor))
    return max((TOLERANCE.get(dtype, FULL_PRECISION) for dtype in dtypes), default=FULL_PRECISION)


def spacing(dtype: torch.dtype | None) -> float:
    """The smallest difference that a type can hold. 0 for any but a floating-point type."""
    if dtype is None or not (dtype.is_floating_point or dtype.is_complex):
        return 0.0
    return torch.finfo(dtype).smallest_normal * torch.finfo(dtype).eps


def like(expected: Any, actual: Tensor) -> Tensor:
    """The value as a dense tensor in the form of `actual`: a complex number as a pair, a number as a vector of one."""
    tensor = torch.as_tensor(expected).to_dense()
    if tensor.is_complex() and not actual.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    if tensor.is_floating_point() and tensor.element_size() == 1:  # torch has no arithmetic for 8-bit floats
        tensor = tensor.float()
    if isinstance(expected, Tensor) or actual.numel() != 1:
        return tensor
    return tensor.reshape(actual.shape)


def mismatch(expected: Tensor, actual: Tensor, tolerance: float, slack: Tensor | float = 0.0) -> Mismatch | None:
    if expected.shape != actual.shape:
        return Mismatch(f"its result has the shape {list(actual.shape)}, and should have {list(expected.shape)}")
    if expected.dtype == actual.dtype and torch.equal(expected, actual):
        return None
    if is_inexact(expected) and largest_error(expected, actual) <= tolerance * _least_scale(expected):
        return None  # the quick way, for most values of a large tensor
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
    shown = (tuple(map(_as_text, side[wrong][:_SHOWN].tolist())) for side in (expected, actual))
    count = int(wrong.sum())
    message = f"{count} of {human_text.count(wrong.numel(), 'value')} {'differs' if count == 1 else 'differ'}"
    return Mismatch(message, error if math.isfinite(error) else None, *shown)


def _least_scale(tensor: Tensor) -> float:
    """No more than the largest value or 1, read from the first values alone."""
    return min(largest_finite(next(chunks(tensor))[0]), 1)


def _as_text(number: complex) -> str:
    if isinstance(number, int):
        return str(number)
    return f"{number:.7g}"


def _unused_generator() -> Tensor:
    return torch.Generator().manual_seed(0).get_state()
