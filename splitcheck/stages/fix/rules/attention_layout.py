from torch.fx import Node

from splitcheck.graph.attention_layouts import ATTENTION
from splitcheck.stages.fix.editor import Editor
from splitcheck.stages.fix.forms import in_exported_layout
from splitcheck.stages.fix.rule import EXACT, Rule, Trigger


def _apply(editor: Editor, node: Node) -> None:
    readers = list(node.users)
    before = node.prev
    restored = in_exported_layout(editor, node, node, node)
    before.append(node)  # the editor adds each step before the node
    for reader in readers:
        reader.replace_input_with(node, restored)


RULE = Rule(
    "attention-layout",
    "the same attention, and a copy into the layout that was exported",
    "Export drops a `.contiguous()` that does nothing to the result of one attention kernel. On a GPU another kernel "
    "runs, and the `view` after it raises.",
    EXACT,
    lambda node: _apply,
    operators=[str(ATTENTION)],
    trigger=Trigger.LAYOUT,
)
