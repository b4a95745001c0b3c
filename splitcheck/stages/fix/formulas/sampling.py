"""Reading a feature map between its pixels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from splitcheck.graph.execution.cpu_kernels import Call
from splitcheck.graph.execution.difference import largest_finite
from splitcheck.stages.fix.rule import Expected, error_within

COST = "rounding of the positions that are sampled, and a NaN or an infinity in the input may reach more of the result"
_TOLERANCE = {torch.float32: 2e-5, torch.float16: 1e-2, torch.bfloat16: 8e-2}
_POSITION_ERROR = 4 * torch.finfo(torch.float32).eps


def bilinear(features: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """At positions in pixels, with zeros outside. They have the shape [batch, rows, columns]."""
    height, width = features.shape[-2:]
    y, x = torch.broadcast_tensors((2 * y + 1) / height - 1, (2 * x + 1) / width - 1)
    return F.grid_sample(features, torch.stack([x, y], -1), align_corners=False)


class Sampled(Expected):
    """An error in a position grows with the size of the map. It costs at most the step between two pixels."""

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self._features = call.args[0]

    def error(self, index: int, actual: Tensor) -> float:
        batch, _, height, width = self._features.shape
        tolerance = _TOLERANCE.get(self.result.dtype, 0) + _POSITION_ERROR * (batch * height + width)
        allowed = tolerance * max(largest_finite(self._features), largest_finite(self.result))
        expected = self.result
        if not self._features.isfinite().all() or not expected.isfinite().all():
            is_finite = expected.isfinite() & actual.isfinite()
            expected = expected[is_finite]
            actual = actual[is_finite]
        return error_within(allowed, expected, actual, "torchvision's kernel")
