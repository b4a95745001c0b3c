import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.walks import reachable, writes_to
from splitcheck.stages.fix.editor import Editor
from splitcheck.stages.fix.forms import Traced
from splitcheck.stages.fix.formulas import fourier
from splitcheck.stages.fix.formulas.complex_numbers import ENDS, FORMULAS, Parts
from splitcheck.stages.fix.rule import ROUNDING, Declined, Edit, Form, Rule, Trigger


def _offer(node: Node) -> Edit | None:
    if nodes.packet(node) not in ENDS or not nodes.is_complex(node.args[0]):
        return None
    for step in _stretch(node):
        is_known = step.op == "placeholder" or step.target is operator.getitem or nodes.packet(step) in FORMULAS
        if not is_known:
            raise Declined(f"its values come from {nodes.op_name(step)}, which has no form in real numbers")
        if any(nodes.packet(write) is not nodes.aten.detach_ for write in writes_to(step)):
            raise Declined("the model changes the complex tensor in place")
    return _apply


def _stretch(end: Node) -> list[Node]:
    """The complex nodes that lead to it, in running order."""
    return sorted(reachable(end.all_input_nodes, lambda node: filter(nodes.is_complex, node.all_input_nodes)))


def _apply(editor: Editor, node: Node) -> None:
    stretch = _stretch(node)
    given: dict[Node, Node | Tensor] = {}
    for step in stretch:
        given |= {source: source for source in step.all_input_nodes if not nodes.is_complex(source)}
        if step.op == "placeholder":
            weight = editor.weight(step)
            if weight is None:
                raise Declined("its values are a complex input of the model")
            given[step] = torch.view_as_real(weight.resolve_conj())

    def in_real_numbers(*inputs: Any) -> Tensor:
        values = dict(zip(given, inputs, strict=True))
        for step in stretch:
            values[step] = _parts(step, values)
        return ENDS[nodes.packet(node)](values[node.all_input_nodes[0]])

    try:
        traced = Traced(node, Form(in_real_numbers, tuple(given.values())))
    except (TypeError, RuntimeError) as error:  # an overload or an option that the formula does not take
        raise Declined(f"it has no form in real numbers ({error})") from error
    traced.splice(editor, node)
    _erase_unread(stretch)


def _parts(step: Node, values: dict[Node, Any]) -> Any:
    if step.op == "placeholder":
        return Parts(values[step][..., 0], values[step][..., 1])
    args, kwargs = nodes.filled(step, values)
    if step.target is operator.getitem:
        return args[0][args[1]]
    return FORMULAS[nodes.packet(step)](step.target, *args, **kwargs)


def _erase_unread(stretch: list[Node]) -> None:
    for step in reversed(stretch):
        unread = [user for user in step.users if not user.users and user.op == "call_function"]
        if step.op != "placeholder" and len(unread) == len(step.users) and not any(map(nodes.writes_in_place, unread)):
            for idle in (*unread, step):
                step.graph.erase_node(idle)


RULE = Rule(
    "real-arithmetic",
    "arithmetic on the real and imaginary parts, with no complex tensor before it",
    "Autocast drops the imaginary part of a complex tensor, and lowering raises on one in a model that also takes "
    "`None` or a number. The rule applies under autocast, and where complex values fall back or raise.",
    ROUNDING,
    _offer,
    fourier.Spectrum,
    trigger=Trigger.AUTOCAST,
)
