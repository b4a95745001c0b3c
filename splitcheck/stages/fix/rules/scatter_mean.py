import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.stages.fix.rule import ROUNDING, Form, Rule


def _offer(node: Node) -> Form | None:
    given = nodes.arguments(node)
    if given["reduce"] == "mean" and given["include_self"] and nodes.is_float(node):
        return Form(_sum_by_count, node.args[:4])
    return None


def _sum_by_count(x: Tensor, dim: int, index: Tensor, values: Tensor) -> Tensor:
    counts = torch.ones_like(x).scatter_reduce(dim, index, torch.ones_like(values), "sum")
    return x.scatter_reduce(dim, index, values, "sum") / counts


RULE = Rule(
    "scatter-mean",
    "a scattered sum, divided by a scattered count",
    'Torch-TensorRT cuts the result of `scatter_reduce(..., "mean")` to a whole number.',
    ROUNDING,
    _offer,
    operators=["aten.scatter_reduce.two"],
)
