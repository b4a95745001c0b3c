import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.nodes import aten
from splitcheck.stages.fix.rule import EXACT, Form, Rule


def _offer(node: Node) -> Form | None:
    types = {nodes.dtype(index) for index in nodes.arguments(node)["indices"] if index is not None}
    if types <= {torch.int32, torch.int64}:
        return Form(_from_the_start, node.args)
    return None


def _from_the_start(x: Tensor, indices: list[Tensor | None]) -> Tensor:
    counted = [at if at is None else at + (at < 0).to(at.dtype) * x.shape[dim] for dim, at in enumerate(indices)]
    return aten.index.Tensor(x, counted)  # type: ignore[no-any-return]


RULE = Rule(
    "negative-index",
    "indices that count from the start",
    "In `x[i, j]`, Torch-TensorRT reads the wrong element for a negative index. The rule applies where `verify` sees "
    "that.",
    EXACT,
    _offer,
    operators=["aten.index.Tensor"],
)
