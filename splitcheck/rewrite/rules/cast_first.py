from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map_only

from splitcheck import nodes
from splitcheck.rewrite.rule import EXACT, Form, Rule


def _offer(node: Node) -> Form | None:
    if not nodes.op_name(node).startswith("aten.") or nodes.is_view_or_write(node) or nodes.packet(node) in nodes.CASTS:
        return None
    if nodes.resize_call(node):
        return None
    read = nodes.dtype(next(iter(tree_leaves(node.args)), None))
    made = nodes.dtype(next(iter(tree_leaves(nodes.value(node))), None))
    if read is None or made is None or read.is_floating_point or read.is_complex:
        return None
    wide = made if made.is_floating_point else torch.float32 if read in (torch.bool, torch.uint8) else None
    return Form(_on_floats, (node.target, node.args, node.kwargs, read, wide)) if wide else None


def _on_floats(operator: Any, args: Any, kwargs: Any, read: torch.dtype, wide: torch.dtype) -> Any:
    args, kwargs = tree_map_only(Tensor, lambda each: each.to(wide) if each.dtype == read else each, (args, kwargs))
    return operator(*args, **kwargs)


RULE = Rule(
    "cast-first",
    "a cast to float, and the same operator",
    "Many of TensorRT's layers take only floats. Where PyTorch makes floats of integers anyway, as in `sqrt`, the cast "
    "is spelt out. Booleans and bytes are cast there and back.",
    EXACT,
    _offer,
)
