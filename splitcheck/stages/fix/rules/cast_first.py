from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map_only

from splitcheck.errors import brief
from splitcheck.graph import nodes
from splitcheck.stages.fix.rule import EXACT, Declined, Form, Rule

_POSITIONS = nodes.packets("argmax argmin argsort")
_SELECTIONS = nodes.packets(
    "amax amin aminmax max min maximum minimum clamp clamp_min clamp_max abs sign sort topk median cummax cummin "
    "max_pool1d max_pool2d max_pool3d tril triu where masked_fill pad constant_pad_nd"
)
"""These give one of the values that they read, or one no larger."""
_OPERANDS = ("Tensor", "Optional[Tensor]", "number", "Optional[number]")


def _offer(node: Node) -> Form | None:
    has_own_rule = nodes.is_view_or_write(node) or nodes.packet(node) in nodes.CASTS or nodes.resize_call(node)
    if has_own_rule or not nodes.op_name(node).startswith("aten."):
        return None
    read = nodes.dtype(next(iter(tree_leaves(node.args)), None))
    made = nodes.dtype(next(iter(tree_leaves(nodes.value(node))), None))
    if read is None or made is None or read.is_floating_point or read.is_complex:
        return None
    wide = _exact_type(node, read, made)
    if not wide:
        return None
    if read == torch.uint8 and not made.is_floating_point and any(map(_wraps_as_a_byte, _numbers(node))):
        raise Declined("PyTorch wraps its number into a byte, and a wider type would not")
    return Form(_widened, (node.target, node.args, node.kwargs, read, wide))


def _numbers(node: Node) -> list[Any]:
    """The arguments that take part in the arithmetic, unlike a dimension or a count."""
    given = nodes.arguments(node)
    schema = node.target._schema  # type: ignore[union-attr]
    return [nodes.value(given[argument.name]) for argument in schema.arguments if str(argument.type) in _OPERANDS]


def _wraps_as_a_byte(operand: Any) -> bool:
    if isinstance(operand, Tensor):  # one with no dimensions counts as a number
        return operand.ndim == 0 and operand.dtype in (torch.int8, torch.int16, torch.int32, torch.int64)
    return isinstance(operand, torch.SymInt) or (isinstance(operand, int) and operand not in range(256))


def _exact_type(node: Node, read: torch.dtype, made: torch.dtype) -> torch.dtype | None:
    """float32 holds every byte, but not the sum of a large frame. So a result that can grow stays an integer."""
    if made.is_floating_point:
        return made
    if read not in (torch.bool, torch.uint8):
        return None
    if made == torch.bool or nodes.packet(node) in _POSITIONS | _SELECTIONS:
        return torch.float64 if torch.float64 in map(nodes.dtype, node.all_input_nodes) else torch.float32
    return torch.int32 if made == torch.uint8 else made


def _widened(operator: Any, args: Any, kwargs: Any, read: torch.dtype, wide: torch.dtype) -> Any:
    args, kwargs = tree_map_only(Tensor, lambda x: x.to(wide) if x.dtype == read else x, (args, kwargs))
    try:
        return operator(*args, **kwargs)
    except RuntimeError as error:  # as for a mask, which must be boolean
        raise Declined(f"the operator takes no wider type ({brief(error)})") from error


RULE = Rule(
    "cast-first",
    "a cast to a wider type, and the same operator",
    "Many of TensorRT's layers take only floats, where PyTorch also takes integers, bytes or booleans, as in `sqrt`.",
    EXACT,
    _offer,
)
