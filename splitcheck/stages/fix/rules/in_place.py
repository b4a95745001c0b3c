from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.errors import brief
from splitcheck.graph import nodes
from splitcheck.graph.aliasing import changes_only_the_view, written_by
from splitcheck.graph.execution.cpu_kernels import is_seeded
from splitcheck.stages.fix.rule import EXACT, Declined, Form, Rule


def _offer(node: Node) -> Form | None:
    writes_to_its_first = (
        nodes.writes_in_place(node) and written_by(node) == [node.args[0]] and "out" not in node.kwargs
    )
    if not writes_to_its_first or node.target is nodes.aten.copy_.default or is_seeded(node):
        return None
    namespace, name, _ = nodes.op_name(node).split(".")
    plain_name = name.replace("__i", "__") if name.startswith("__i") else name.removesuffix("_")
    functional = getattr(nodes.aten, plain_name, None)
    if namespace != "aten" or functional is None or changes_only_the_view(node) or nodes.dtype(node) == torch.uint8:
        return None
    return Form(_copied_in, (functional, node.args, node.kwargs))


def _copied_in(functional: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
    written: Tensor = args[0]
    try:
        return written.copy_(functional(*args, **kwargs))
    except RuntimeError as error:  # as for `polygamma`, which has its arguments the other way round
        raise Declined(f"the operator has no such form that makes a new tensor ({brief(error)})") from error


RULE = Rule(
    "in-place",
    "the operator that makes a new tensor, and a copy",
    "The other rules do not apply to an operator that works in place, such as `x.hypot_(y)`.",
    EXACT,
    _offer,
)
