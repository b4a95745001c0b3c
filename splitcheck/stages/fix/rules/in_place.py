from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.aliasing import changes_only_the_view, written_by
from splitcheck.graph.execution.cpu_kernels import is_seeded
from splitcheck.graph.nodes import aten
from splitcheck.stages.fix.rule import EXACT, Form, Rule


def _offer(node: Node) -> Form | None:
    writes_to_its_first = (
        nodes.writes_in_place(node) and written_by(node) == [node.args[0]] and "out" not in node.kwargs
    )
    if not writes_to_its_first or node.target is aten.copy_.default or is_seeded(node):
        return None
    functional = _functional_form(node)
    if functional is None or changes_only_the_view(node) or nodes.dtype(node) == torch.uint8:
        return None
    return Form(_copied_in, (functional, node.args, node.kwargs))


def _functional_form(write: Node) -> Any:
    """The operator that does the same to a new tensor, if there is one."""
    namespace, name, _ = nodes.op_name(write).split(".")
    if name.startswith("__i"):
        name = name.replace("__i", "__")
    else:
        name = name.removesuffix("_")
    if namespace != "aten" or not hasattr(aten, name):
        return None
    packet = getattr(aten, name)
    overloads = (getattr(packet, overload) for overload in packet.overloads())
    alike = (other for other in overloads if _argument_types(other) == _argument_types(write.target))
    return next((other for other in alike if not other._schema.is_mutable), None)


def _argument_types(operator: Any) -> list[str]:
    return [str(argument.type) for argument in operator._schema.arguments]


def _copied_in(functional: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
    written: Tensor = args[0]
    return written.copy_(functional(*args, **kwargs))


RULE = Rule(
    "in-place",
    "the operator that makes a new tensor, and a copy",
    "The other rules do not apply to an operator that works in place, such as `x.hypot_(y)`.",
    EXACT,
    _offer,
)
