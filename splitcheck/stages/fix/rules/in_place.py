from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.aliasing import changes_only_the_view, written_by
from splitcheck.graph.execution.cpu_kernels import is_seeded
from splitcheck.stages.fix.rule import EXACT, Form, Rule


def _offer(node: Node) -> Form | None:
    writes_to_its_first = (
        nodes.writes_in_place(node) and written_by(node) == [node.args[0]] and "out" not in node.kwargs
    )
    if not writes_to_its_first or node.target is nodes.aten.copy_.default or is_seeded(node):
        return None
    if not nodes.op_name(node).startswith("aten.") or changes_only_the_view(node) or nodes.dtype(node) == torch.uint8:
        return None
    return Form(_copied_in, (node.target, node.args, node.kwargs))


def _copied_in(write: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
    written: Tensor = args[0]
    functional = torch.func.functionalize(lambda own: write(own.clone(), *args[1:], **kwargs))
    return written.copy_(functional(written))


RULE = Rule(
    "in-place",
    "the operator that makes a new tensor, and a copy",
    "The other rules do not apply to an operator that works in place, such as `x.hypot_(y)`.",
    EXACT,
    _offer,
)
