import functools
import math

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from splitcheck.graph import nodes
from splitcheck.graph.nodes import aten
from splitcheck.graph.walks import reachable
from splitcheck.stages.fix.editor import Editor
from splitcheck.stages.fix.rule import EXACT, Edit, Rule, Trigger

_HUGE = 1e30
"""In float32, adding so large a number leaves nothing of a score."""
_MARK = "splitcheck_unmasked"


def _offer(node: Node) -> Edit | None:
    if node.target is not aten.scaled_dot_product_attention.default or _MARK in node.meta:
        return None
    if not isinstance(nodes.arguments(node)["attn_mask"], Node):
        return None
    return _apply


def _apply(editor: Editor, node: Node) -> None:
    call = functools.partial(editor.call, node)
    given = nodes.arguments(node)
    query = given.pop("query")
    mask = given.pop("attn_mask")
    gives_zeros = True
    if nodes.dtype(mask) == torch.bool:
        is_masked = call(aten.logical_not.default, call(aten.any.dim, mask, -1, True))
        mask = call(aten.logical_or.default, mask, is_masked)
    else:
        gives_zeros = not _is_filled_with_a_finite_value(mask)
        largest = call(aten.amax.default, mask, [-1], True)
        is_masked = call(aten.le.Scalar, largest, -math.inf if gives_zeros else -_HUGE)
        mask = call(aten.masked_fill.Scalar, mask, is_masked, 0.0)
    if not gives_zeros:  # PyTorch then weighs every key alike, as it does for a query of zeros
        query = call(aten.masked_fill.Scalar, query, is_masked, 0.0)
    result = call(node.target, query, given.pop("key"), given.pop("value"), mask, **given)
    result.meta[_MARK] = True
    if gives_zeros:
        result = call(aten.masked_fill.Scalar, result, is_masked, 0.0)
    editor.replace(node, result, 0)


def _is_filled_with_a_finite_value(mask: Node) -> bool:
    """Such as the least float32, which half precision turns into minus infinity."""
    makers = reachable([mask], lambda node: filter(nodes.is_float, node.all_input_nodes))
    numbers = [leaf for node in makers for leaf in tree_leaves((node.args, node.kwargs)) if isinstance(leaf, float)]
    if -math.inf in numbers:
        return False
    return any(number <= -_HUGE for number in numbers) or any("lifted_tensor" in node.name for node in makers)


RULE = Rule(
    "masked-rows",
    "the same attention with such rows unmasked, and their results put right",
    "Under left padding, or in a sliding window, every key can be masked for a query. PyTorch gives zeros there, and "
    "an engine gives NaN. The rule applies where `verify` sees that on the model's inputs.",
    EXACT,
    _offer,
    trigger=Trigger.WRONG_VALUES,
)
