"""Keeping, through lowering, the name and the place that each operator has in the user's file."""

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest import mock

from torch.fx import GraphModule, Interpreter, Node, traceback

from splitcheck.graph import nodes
from splitcheck.toolchain.install.hooks import Hook, original
from splitcheck.toolchain.install.upstream import has, upstream
from splitcheck.toolchain.patches.capture import intercepted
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
        if has(Hook.ATTENTION_INLINED):
            inlining = upstream("dynamo.lowering.passes.decompose_unsupported_attention")
            stack.enter_context(intercepted(inlining, "_inline_traced_decomp", _inline_marking))
        yield


def _inline_marking(inline: Any, module: GraphModule, node: Node, *args: Any) -> None:
    """This pass spells out an attention, such as a float32 one between casts, and drops its mark."""
    mark = node.meta.get("custom", {})
    before = set(module.graph.nodes)
    inline(module, node, *args)
    for added in set(module.graph.nodes) - before:
        added.meta["custom"] = mark


def _call_marking(region: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
    marking = [_Marker(argument).run if isinstance(argument, GraphModule) else argument for argument in args]
    return call(region, *marking, **kwargs)


class _Marker(Interpreter):
    """Passes on the mark alone. More of the metadata would change what `torch_executed_modules` matches."""

    def _set_current_node(self, node: Node) -> AbstractContextManager[Any]:  # type: ignore[override]
        current = traceback.get_current_meta()  # torch 2.9 has no `traceback.annotate`
        return mock.patch.dict(current, custom=current.get("custom", {}) | node.meta.get("custom", {}))
