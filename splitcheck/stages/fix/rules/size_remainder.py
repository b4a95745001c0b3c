import operator

import torch
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.stages.fix.editor import Edit, Editor
from splitcheck.stages.fix.rule import EXACT, Rule


def _offer(node: Node) -> Edit | None:
    if isinstance(nodes.value(node), torch.SymInt):
        return _apply
    return None


def _apply(editor: Editor, node: Node) -> None:
    dividend, divisor = node.args
    quotient = editor.call(node, operator.floordiv, dividend, divisor)
    remainder = editor.call(node, operator.sub, dividend, editor.call(node, operator.mul, quotient, divisor))
    remainder.meta["val"] = nodes.value(node)  # the later sizes are written in terms of it
    editor.replace(node, remainder, 0)


RULE = Rule(
    "size-remainder",
    "a division that rounds down, a product and a difference",
    "Torch-TensorRT converts `%` on sizes as `fmod`, so that `-width % 4`, as in padding to a multiple, is negative.",
    EXACT,
    _offer,
    operators=["_operator.mod"],
)
