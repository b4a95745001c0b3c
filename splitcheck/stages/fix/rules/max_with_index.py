from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.nodes import aten
from splitcheck.stages.fix.rule import EXACT, Form, Rule


def _offer(node: Node) -> Form | None:
    if node.target not in (aten.max.dim, aten.min.dim):
        return None
    return Form(_largest if node.target is aten.max.dim else _smallest, tuple(nodes.arguments(node).values()))


def _largest(x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    return x.amax(dim, keepdim), x.argmax(dim, keepdim)


def _smallest(x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    return x.amin(dim, keepdim), x.argmin(dim, keepdim)


RULE = Rule(
    "max-with-index",
    "one reduction for the values and one for the indices",
    "Torch-TensorRT converts `x.max(dim)` and `x.min(dim)` only where the indices go unused. It converts `amax` and "
    "`argmax` on their own.",
    EXACT,
    _offer,
)
