import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.stages.fix.rule import EXACT, Form, Rule


def _offer(node: Node) -> Form | None:
    if nodes.dtype(node) != torch.int64:
        return None
    return Form(_by_products, node.args)


def _by_products(condition: Tensor, chosen: Tensor | int, other: Tensor | int) -> Tensor:
    ones = condition.long()
    return ones * chosen + (1 - ones) * other


RULE = Rule(
    "wide-where",
    "two products and a sum",
    "Torch-TensorRT cuts the int64 values of `torch.where` to int32. The rule applies where `verify` sees that.",
    EXACT,
    _offer,
    operators=["aten.where"],
)
