"""PyTorch's own kernel, as the measure of other ways to compute one operator."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import Call, is_seeded
from splitcheck.graph.execution.difference import is_inexact, largest_error, largest_finite
from splitcheck.graph.resize.weights import POSITION_SLACK
from splitcheck.stages.verify.deciding.closeness import FULL_PRECISION, like, mismatch, tolerance_of
from splitcheck.stages.verify.deciding.findings import Mismatch
from splitcheck.stages.verify.runners.choices import orders_equal_values

_NUDGES = 3


class Reference:
    """Runs a call. Its results are then the measure of other ways to compute them."""

    def __init__(self, call: Call, least_tolerance: float = FULL_PRECISION) -> None:
        self.call = call
        self.result = call.run()
        self.is_random = is_seeded(call.node) and not torch.equal(torch.get_rng_state(), _unused_generator())
        self.leaves = tree_leaves(self.result)
        self.largest_error = 0.0
        """Of the last floats that were held to it."""
        in_branches = list(map(nodes.value, nodes.inside(call.node)))
        self.tolerance = max(least_tolerance, tolerance_of(tree_leaves([self.leaves, call.args, in_branches])))

    def mismatch(self, index: int, actual: Tensor) -> Mismatch | None:
        """How `actual` differs from the result's leaf of this index. The cheap excuses are tried first."""
        expected = like(self.leaves[index], actual)
        is_comparable = expected.shape == actual.shape
        if is_comparable and is_inexact(expected) and self._is_rounding(expected, actual):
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

    def _is_rounding(self, expected: Tensor, actual: Tensor) -> bool:
        """Whether no value is off by more than the rounding of the largest, which in float32 counts as at most 1."""
        self.largest_error = largest_error(expected, actual)
        if not self.largest_error:
            return True
        scale = largest_finite(expected)
        if self.tolerance <= FULL_PRECISION:
            scale = min(scale, 1)
        return self.largest_error <= self.tolerance * scale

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


def _unused_generator() -> Tensor:
    return torch.Generator().manual_seed(0).get_state()
