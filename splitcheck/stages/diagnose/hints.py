"""Nodes for which the usual remedy of their reason does not fit."""

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from splitcheck.core.reasons import PT2E_OPERATORS
from splitcheck.graph import nodes, policy_rules

_ON_BOXES = ("torchvision.nms", "torchvision.roi_", "torchvision.ps_roi_")
_AT_THE_EDGE = (
    "This cut is at the model's edge, and cheap: PyTorch does one cast after the last engine. To be rid of it, return "
    "the values as they are before the cast."
)


def has_own_remedy(node: Node) -> bool:
    return nodes.op_name(node).startswith(PT2E_OPERATORS) or _starts_a_tail(node)


def own_remedy(node: Node) -> str | None:
    if _starts_a_tail(node):
        inputs = " and ".join(map(str, nodes.tensors(*node.all_input_nodes)))
        where = f"before {source}" if (source := nodes.source(node)) else "here"
        return (
            f"Split the model {where}: export the part that returns {inputs}, and run {nodes.op_name(node)} and what "
            "follows it in PyTorch. How many results there are depends on the data, which suits no engine."
        )
    is_last = bool(node.users) and all(user.op == "output" for user in node.users)
    if is_last and policy_rules.is_cast(node):
        return _AT_THE_EDGE
    return None


def _starts_a_tail(node: Node) -> bool:
    """NMS, pooling of boxes, and any operator whose result has a size that its inputs do not give."""
    new_sizes = _sizes_from_data(node) - _sizes_from_data(*node.all_input_nodes)
    return bool(new_sizes) or nodes.op_name(node).startswith(_ON_BOXES)


def _sizes_from_data(*of: Node) -> set[object]:
    values = tree_leaves(list(map(nodes.value, of)))
    return set(free_unbacked_symbols([value for value in values if isinstance(value, torch.Tensor | torch.SymInt)]))
