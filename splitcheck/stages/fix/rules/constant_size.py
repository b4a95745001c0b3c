import math
from typing import Any

import sympy
import torch
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.stages.fix.editor import Edit, Editor
from splitcheck.stages.fix.rule import EXACT, Rule, Trigger


def _axis(node: Node) -> int:
    args: Any = node.args
    if nodes.packet(node) is nodes.aten.unflatten:
        start = args[1] % nodes.value(args[0]).ndim
    else:
        start = 0
    return int(start + list(args[-1]).index(-1))


def _constant(node: Node) -> int | None:
    """The number of elements over the other sizes, where the symbols cancel."""
    if isinstance(recorded := nodes.value(node).shape[_axis(node)], int):
        return recorded
    others = [size for axis, size in enumerate(nodes.value(node).shape) if axis != _axis(node)]
    quotient = sympy.cancel(_product(nodes.value(node.args[0]).shape) / _product(others))
    if not quotient.is_Integer:
        return None
    return int(quotient)


def _product(sizes: Any) -> Any:
    return sympy.sympify(math.prod(size.node.expr if isinstance(size, torch.SymInt) else size for size in sizes))


def _offer(node: Node) -> Edit | None:
    sizes = node.args[-1]
    if not isinstance(sizes, list | tuple) or -1 not in sizes or _constant(node) is None:
        return None
    return _apply


def _apply(editor: Editor, node: Node) -> None:
    args: Any = node.args
    sizes = [_constant(node) if size == -1 else size for size in args[-1]]
    editor.replace(node, editor.call(node, node.target, *args[:-1], sizes), 0)


RULE = Rule(
    "constant-size",
    "the same reshape, with a number in place of -1",
    "At a dynamic height and width, the -1 in `reshape(1, height, width, -1)` becomes a dynamic size, though it is "
    "always the number of channels. A convolution or a norm after it then does not convert.",
    EXACT,
    _offer,
    operators=["aten.reshape", "aten.view", "aten._unsafe_view", "aten.unflatten"],
    trigger=Trigger.NEW_SYMBOL,
)
