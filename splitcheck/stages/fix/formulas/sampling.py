"""Reading a feature map between its pixels."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.execution.difference import largest_finite
from splitcheck.stages.fix.rule import Declined, Expected, Form, finite_in_both, require_within

COST = "rounding of the positions that are sampled, and a NaN or an infinity in the input may reach more of the result"
_TOLERANCE = {torch.float32: 2e-5, torch.float16: 1e-2, torch.bfloat16: 8e-2}
_POSITION_ERROR = 4 * torch.finfo(torch.float32).eps


def form(node: Node, function: Callable[..., Tensor]) -> Form:
    """The function takes the operator's own arguments."""
    if nodes.dtype(node) not in _TOLERANCE:
        raise Declined(f"it works on {nodes.dtype_name(nodes.dtype(node))}, and its rewrite computes in float32")
    return Form(function, tuple(nodes.arguments(node).values()))


def bilinear(features: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """At positions in pixels, with zeros outside. They have the shape [batch, rows, columns]."""
    height, width = features.shape[-2:]
    y, x = torch.broadcast_tensors((2 * y + 1) / height - 1, (2 * x + 1) / width - 1)
    return F.grid_sample(features, torch.stack([x, y], -1), align_corners=False)


class Sampled(Expected):
    """An error in a position grows with the size of the map. It costs at most the step between two pixels."""

    def require(self, index: int, actual: Tensor) -> None:
        features = self.call.args[0]
        expected = self.result
        batch, _, height, width = features.shape
        tolerance = _TOLERANCE[expected.dtype] + _POSITION_ERROR * (batch * height + width)
        allowed = tolerance * max(largest_finite(features), largest_finite(expected))
        if not features.isfinite().all() or not expected.isfinite().all():
            expected, actual = finite_in_both(expected, actual)
        require_within(allowed, expected, actual, "torchvision's kernel")
