"""What is kept of the values inside a run: enough to say where two runs part."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.execution.hidden_values import LARGEST_HALF
from splitcheck.report import human_text

_MASKED_BELOW = -1e8
_MASKED_ABOVE = 1e30
"""Values beyond these two stand for infinity, as in an attention mask."""
_SAMPLED = 4096
_STRIDE = 2654435761
"""A prime, so that the sampled places fall into no pattern."""


@dataclass(frozen=True)
class Excerpt:
    """Some of a tensor's values, spread over all of it."""

    count: int
    values: Tensor

    @classmethod
    def of(cls, tensor: Tensor) -> "Excerpt":
        count = tensor.numel()
        if count <= _SAMPLED:
            places = torch.arange(count)
        else:
            places = torch.arange(_SAMPLED) * _STRIDE % count
        is_eight_bit_float = tensor.element_size() == 1 and tensor.is_floating_point()
        lacks_take = is_eight_bit_float or tensor.dtype in (torch.uint16, torch.uint32, torch.uint64)
        return cls(count, (tensor.double() if lacks_take else tensor).take(places).double())

    def error_of(self, other: "Excerpt") -> float:
        """The other's relative error, with masks left out."""
        judged = (self.values > _MASKED_BELOW) & (self.values < _MASKED_ABOVE)
        error = float((other.values - self.values)[judged].norm() / self.values[judged].norm().clamp(min=1e-300))
        return math.inf if math.isnan(error) else error


def peak(tensor: Tensor) -> float:
    """The largest magnitude. It is infinite where the tensor holds a mask or NaN."""
    if not tensor.numel():
        return 0.0
    low, high = map(float, tensor.aminmax())
    is_masked = (low <= _MASKED_BELOW and high <= LARGEST_HALF) or max(-low, high) >= _MASKED_ABOVE
    if is_masked or math.isnan(low):
        return math.inf
    return max(-low, high)


def place_of(node: Node) -> str:
    return human_text.in_module(nodes.op_name(node), nodes.written_at(node).module)
