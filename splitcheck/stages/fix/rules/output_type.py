from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.nodes import aten
from splitcheck.stages.fix.editor import Editor
from splitcheck.stages.fix.rule import EXACT, Declined, Edit, Rule, Trigger


def _offer(node: Node) -> Edit | None:
    is_returned = any(user.op == "output" for user in node.users)
    if node.op != "call_function" or not is_returned or not nodes.is_float(node):
        return None
    names_its_type = node.target is aten.to.dtype
    return None if names_its_type else _apply


def _apply(editor: Editor, node: Node) -> None:
    end = node.graph.output_node()
    if not editor.is_outermost(node):
        raise Declined("it is the result of a branch, and not of the model")
    cast = editor.call(node, aten.to.dtype, node, nodes.dtype(node))
    end.prepend(cast)
    end.replace_input_with(node, cast)


RULE = Rule(
    "output-type",
    "the same step, and a cast to the type that the output has in the original",
    "Autocast returns half-precision outputs from a float32 model. The cast makes the compiled model a drop-in, so "
    "that a cache which it returns can be fed back.",
    EXACT,
    _offer,
    expected=None,
    trigger=Trigger.AUTOCAST,
)
