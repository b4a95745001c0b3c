import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.nodes import aten
from splitcheck.graph.walks import reachable
from splitcheck.stages.fix.editor import Edit, Editor
from splitcheck.stages.fix.forms import Traced
from splitcheck.stages.fix.formulas.complex_numbers import ENDS, FORMULAS, Parts
from splitcheck.stages.fix.rule import Declined, Form, NotFiniteAlike, Rule, Trigger


def _offer(node: Node) -> Edit | None:
    if not nodes.is_complex(node.args[0]):
        return None
    stretch = _stretch(node)
    for step in stretch:
        is_known = step.op == "placeholder" or step.target is operator.getitem or nodes.packet(step) in FORMULAS
        if not is_known:
            raise Declined(f"its values come from {nodes.op_name(step)}, which has no form in real numbers")
    if nodes.packet(node) is aten.angle and any(nodes.packet(step) is aten.neg for step in stretch):
        raise Declined("PyTorch negates a zero in two ways, which decide between an angle of π and one of -π")
    return _apply


def _stretch(end: Node) -> list[Node]:
    """The complex nodes that lead to it, in running order."""
    return sorted(reachable(end.all_input_nodes, lambda node: filter(nodes.is_complex, node.all_input_nodes)))


def _apply(editor: Editor, node: Node) -> None:
    """The rewrite reads everything at the end of the stretch, and holds a weight as a constant."""
    stretch = _stretch(node)
    given: dict[Node, Node | Tensor] = {}
    for step in stretch:
        if any(editor.may_be_written_later(held, step) for held in (step, *step.all_input_nodes)):
            raise Declined("the model goes on to change in place a tensor that its values come from")
        given |= {source: source for source in step.all_input_nodes if not nodes.is_complex(source)}
        if step.op == "placeholder":
            weight = editor.weight(step)
            if weight is None:
                raise Declined("its values are a complex input of the model, or its state")
            given[step] = torch.view_as_real(weight.resolve_conj())

    def in_real_numbers(*inputs: Any) -> Tensor:
        values = dict(zip(given, inputs, strict=True))
        for step in stretch:
            values[step] = _parts(step, values)
        return ENDS[nodes.packet(node)](values[node.all_input_nodes[0]])

    try:
        traced = Traced(node, Form(in_real_numbers, tuple(given.values())))
    except (TypeError, ValueError, RuntimeError) as error:  # an overload or an option that the formula does not take
        raise Declined(f"it has no form in real numbers ({error})") from error
    traced.splice(editor, node)
    _erase_unread(stretch)


def _parts(step: Node, values: dict[Node, Any]) -> Any:
    if step.op == "placeholder":
        return Parts(values[step][..., 0], values[step][..., 1])
    args, kwargs = nodes.filled(step, values)
    if step.target is operator.getitem:
        return args[0][args[1]]
    dtype = nodes.results(step)[0].dtype.to_real()
    return FORMULAS[nodes.packet(step)](step.target, dtype, *args, **kwargs)


def _erase_unread(stretch: list[Node]) -> None:
    for step in reversed(stretch):
        unread = [user for user in step.users if not user.users and user.op == "call_function"]
        if step.op != "placeholder" and len(unread) == len(step.users) and not any(map(nodes.writes_in_place, unread)):
            for idle in (*unread, step):
                step.graph.erase_node(idle)


RULE = Rule(
    "real-arithmetic",
    "arithmetic on the real and imaginary parts, with no complex tensor before it",
    "Complex values can fall back, or make lowering raise, as in a model that also takes `None` or a number, or on "
    "`.real` of an FFT.",
    NotFiniteAlike.COST,
    _offer,
    NotFiniteAlike,
    operators=[str(end) for end in ENDS],
    span=lambda node: [*_stretch(node), node],
    trigger=Trigger.COMPLEX,
)
