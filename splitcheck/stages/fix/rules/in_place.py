from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import is_seeded
from splitcheck.graph.nodes import aten
from splitcheck.stages.fix.rule import EXACT, Form, Rule


def _offer(node: Node) -> Form | None:
    if not nodes.writes_in_place(node) or node.target is aten.copy_.default or is_seeded(node):
        return None
    functional = functional_form(node)
    if functional is None or nodes.dtype(node) == torch.uint8:
        return None
    return Form(_copied_in, (functional, node.args, node.kwargs))


def functional_form(write: Node) -> Any:
    """The operator that does the same to a new tensor, if there is one."""
    namespace, name, overload = nodes.op_name(write).split(".")
    if name.startswith("__i"):
        name = name.replace("__i", "__")
    else:
        name = name.removesuffix("_")
    functional = getattr(getattr(aten, name, None), overload, None)
    if namespace == "aten" and functional is not write.target:
        return functional
    return None


def _copied_in(functional: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
    written: Tensor = args[0]
    return written.copy_(functional(*args, **kwargs))


RULE = Rule(
    "in-place",
    "the operator that makes a new tensor, and a copy",
    "An operator such as `x.hypot_(y)` becomes `x.copy_(x.hypot(y))`, so that the other rules apply to it.",
    EXACT,
    _offer,
)
