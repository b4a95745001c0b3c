import functools
import math
from typing import Any

import torch
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.nodes import aten
from splitcheck.stages.fix.editor import Edit, Editor
from splitcheck.stages.fix.forms import in_exported_layout
from splitcheck.stages.fix.rule import Rule, Trigger
from splitcheck.stages.remedies.precision.always_wide import DROWNS

_MARK = "splitcheck_unmasked"


def _offer(node: Node) -> Edit | None:
    given = nodes.arguments(node)
    if not isinstance(given["attn_mask"], Node) or given["is_causal"] or _MARK in node.meta:
        return None
    return _apply


def _apply(editor: Editor, node: Node) -> None:
    """A row is closed where its mask is false or minus infinity throughout. PyTorch gives zeros there.

    It is drowned where its mask leaves nothing of any score. PyTorch then weighs alike the keys that are masked least,
    as it does for a query of zeros.
    """
    call = functools.partial(editor.call, node)
    given = nodes.arguments(node)
    query = given.pop("query")
    mask = given.pop("attn_mask")
    if nodes.dtype(mask) == torch.bool:
        is_closed = call(aten.logical_not.default, call(aten.any.dim, mask, -1, True))
        mask = call(aten.logical_or.default, mask, is_closed)
    else:
        largest = call(aten.amax.default, mask, [-1], True)
        is_closed = call(aten.eq.Scalar, largest, -math.inf)
        is_drowned = call(aten.le.Scalar, largest, DROWNS)
        is_least_masked = call(aten.logical_and.default, is_drowned, call(aten.eq.Tensor, mask, largest))
        mask = call(aten.masked_fill.Scalar, mask, is_least_masked, 0.0)
        query = call(aten.masked_fill.Scalar, query, is_drowned, 0.0)
    result = call(node.target, query, given.pop("key"), given.pop("value"), mask, **given)
    result.meta[_MARK] = True
    put_right = call(aten.masked_fill.Scalar, result, is_closed, 0.0)
    editor.replace(node, in_exported_layout(editor, node, put_right, node), 0)


def _masked_in_every_way(node: Node, values: dict[Node, Any]) -> dict[Node, Any]:
    finite = {source: value.nan_to_num(0, 0, 0) for source, value in values.items() if nodes.is_float(source)}
    source = nodes.arguments(node)["attn_mask"]
    mask = values[source]
    has_open_keys = torch.rand(*mask.shape[:-1], 1) < 0.5
    if mask.dtype == torch.bool:
        return finite | {source: mask & has_open_keys}
    least = torch.finfo(mask.dtype).min
    fillers = torch.tensor([-math.inf, least, least / 2], dtype=mask.dtype)
    kinds_in_row = torch.randint(1, len(fillers) + 1, has_open_keys.shape)
    closed = fillers[(torch.rand(mask.shape) * kinds_in_row).long()]
    return finite | {source: torch.where(has_open_keys & (torch.rand(mask.shape) < 0.7), finite[source], closed)}


RULE = Rule(
    "masked-rows",
    "the same attention with such rows unmasked, and their results put right",
    "Under left padding, or in a sliding window, every key can be masked for a query. PyTorch gives zeros there, and "
    "an engine gives NaN. The rule applies where `verify` sees that, and in half precision wherever a mask comes "
    "from an input.",
    "none, unless a wholly masked row has a score or a value that is not finite, or a score above 1e22",
    _offer,
    operators=["aten.scaled_dot_product_attention"],
    valid_inputs=_masked_in_every_way,
    trigger=Trigger.WRONG_VALUES,
)
