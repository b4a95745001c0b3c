"""Lowering a graph with stand-ins, each of which may write to any of its arguments.

Lowering drops a call whose result is unused, and the partitioner orders nodes by what they read. So the call is kept,
and whatever reads one of its arguments later is made to read it through the call.
"""

import operator
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch.fx import GraphModule, Node

from splitcheck.graph import nodes
from splitcheck.graph.archive.stand_ins import REGISTERED
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.upstream import has, upstream
from splitcheck.toolchain.patches import modelopt
from splitcheck.toolchain.patches.capture import intercepted

_VIEWS_IN_THE_MODEL = (nodes.aten._reshape_copy.default, operator.getitem)  # lowering writes a view as the first


@contextmanager
def kept_in_place() -> Iterator[None]:

    def post_lowering(lower: Any, module: GraphModule, settings: Any) -> Any:
        for call in [node for node in module.graph.nodes if _may_write(node)]:
            _order_readers_after(call, module)
        return lower(module, settings)

    with intercepted(upstream("dynamo._compiler"), "post_lowering", post_lowering), _unused_calls_kept():
        yield


def _unused_calls_kept() -> AbstractContextManager[None]:
    """Older releases have no such exception, so there the model's output also reads through the call."""
    if not has(Hook.WRITEBACKS):
        return nullcontext()
    wrappers = upstream("dynamo.conversion.plugins._auto_functionalized_converter")
    return intercepted(wrappers, "_is_matching_writeback", lambda is_kept, node: _may_write(node) or is_kept(node))


def _may_write(node: Node) -> bool:
    if node.target in REGISTERED:
        return not modelopt.is_quantizer(node.target)
    return any(_may_write(inner) for branch in nodes.branches(node) for inner in branch.graph.nodes)


def _order_readers_after(call: Node, module: GraphModule) -> None:
    graph = list(module.graph.nodes)
    position = graph.index(call)
    earlier = graph[:position]
    later = set(graph[position + 1 : -1 if has(Hook.WRITEBACKS) else None])
    written = {base for base in map(_base, call.all_input_nodes) if not _is_parameter(base, module)}
    for tensor in earlier:
        readers = later.intersection(tensor.users)
        if readers and isinstance(nodes.value(tensor), torch.Tensor) and _base(tensor) in written:
            with module.graph.inserting_after(call):
                relay = module.graph.call_function(nodes.after_call, (call, tensor))
            relay.meta["val"] = nodes.value(tensor)
            for reader in readers:
                reader.replace_input_with(tensor, relay)


def _base(node: Node) -> Node:
    """The node whose memory this one shares."""
    if node.target is nodes.after_call:
        return _base(node.all_input_nodes[-1])
    is_view = node.target in _VIEWS_IN_THE_MODEL or getattr(node.target, "is_view", False)
    if is_view:
        return _base(node.all_input_nodes[0])
    return node


def _is_parameter(node: Node, module: GraphModule) -> bool:
    """Export refuses a model that writes to one."""
    return node.op == "get_attr" and isinstance(nodes.attribute(module, node), torch.nn.Parameter)
