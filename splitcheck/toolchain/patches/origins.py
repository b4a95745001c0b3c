"""Keeping, through lowering, the name and the place that each operator has in the user's file."""

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from torch.fx import GraphModule, Interpreter, Node, traceback

from splitcheck.graph import nodes
from splitcheck.toolchain.install.hooks import original
from splitcheck.toolchain.patches.scoped import replaced


@contextmanager
def recorded(module: GraphModule) -> Iterator[None]:
    """Marks the module's nodes. Tracing hands a node's `custom` metadata on to whatever it becomes."""
    for position, node in enumerate(nodes.walk(module)):
        if nodes.is_operator(node):
            mark = {nodes.WRITTEN_AS: nodes.op_name(node), nodes.WRITTEN_AT: tuple(nodes.written_at(node))}
            node.meta["custom"] = {**node.meta.get("custom", {}), **mark, nodes.ORIGIN: position}
    with ExitStack() as stack:
        for region in map(type, nodes.REGIONS):  # these would give their own mark to all that is inside
            call = original(region, "__call__")
            stack.enter_context(replaced(region, "__call__", functools.partialmethod(_call_marking, call)))
        yield


def _call_marking(region: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
    marking = [_Marker(argument).run if isinstance(argument, GraphModule) else argument for argument in args]
    return call(region, *marking, **kwargs)


class _Marker(Interpreter):
    """Passes on the mark alone. More of the metadata would change what `torch_executed_modules` matches."""

    def _set_current_node(self, node: Node) -> AbstractContextManager[None]:  # type: ignore[override]
        return traceback.annotate(node.meta.get("custom", {}))
