import torch
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.stages.fix.rule import EXACT, Form, Rule


def _offer(node: Node) -> Form:
    reductions = (torch.amax, torch.argmax) if node.target is nodes.aten.max.dim else (torch.amin, torch.argmin)
    return Form(lambda *args: [reduce(*args) for reduce in reductions], tuple(nodes.arguments(node).values()))


RULE = Rule(
    "max-with-index",
    "one reduction for the values and one for the indices",
    "Torch-TensorRT converts `x.max(dim)` and `x.min(dim)` only where the indices go unused.",
    EXACT,
    _offer,
    operators=["aten.max.dim", "aten.min.dim"],
)
