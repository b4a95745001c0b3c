import operator
from collections.abc import Callable
from typing import Any

from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import is_seeded
from splitcheck.graph.nodes import aten
from splitcheck.graph.walks import reachable
from splitcheck.stages.fix.editor import Editor
from splitcheck.stages.fix.rule import EXACT, Declined, Edit, Rule, Trigger
from splitcheck.stages.fix.rules.in_place import functional_form

MakeNode = Callable[..., Node]
_SAME_VALUES = nodes.packets("alias detach contiguous to type_as")
_RESHAPES = nodes.packets("view reshape _unsafe_view flatten unflatten squeeze unsqueeze view_as")
_OWN_INVERSES = nodes.packets("transpose t")
_SPLITS = nodes.packets("split split_with_sizes chunk unbind")
_OTHERS = nodes.packets("select slice narrow permute diagonal")
_INVERTIBLE = _SAME_VALUES | _RESHAPES | _OWN_INVERSES | _SPLITS | _OTHERS


def _offer(node: Node) -> Edit | None:
    if not nodes.writes_in_place(node) or not isinstance(node.args[0], Node) or not nodes.is_float(node.args[0]):
        return None
    *views, owner = _way_to_the_owner(node.args[0])
    if owner.op == "placeholder" or not any(_later_readers(alias, node) for alias in _aliases(owner, node)):
        return None
    if functional_form(node) is None or is_seeded(node):
        raise Declined("it has no form that makes a new tensor")
    for view in map(nodes.producer, views):
        if nodes.packet(view) not in _INVERTIBLE and not nodes.writes_in_place(view):
            raise Declined(f"it writes through {nodes.op_name(view)}")
        if nodes.packet(view) in _SPLITS and not _has_fixed_lengths(view):
            raise Declined("it writes to a piece of a dynamic length")
    return _apply


def _has_fixed_lengths(split: Node) -> bool:
    if nodes.packet(split) is aten.unbind:
        return True
    dim = nodes.arguments(split)["dim"]
    return all(isinstance(piece.shape[dim], int) for piece in nodes.value(split))


def _parent(node: Node) -> Node | None:
    """The node whose memory this one shares. Some operators give a view or a copy, by the strides."""
    producer = nodes.producer(node)
    if not nodes.is_view_or_write(producer) or not isinstance(producer.args[0], Node):
        return None
    source = producer.args[0]
    if nodes.writes_in_place(producer):
        return source
    given = nodes.value(source)
    with given.fake_mode:
        args, kwargs = nodes.filled(
            producer, {used: nodes.value(used) for used in producer.all_input_nodes}, given.device
        )
        made = producer.target(*args, **kwargs)  # type: ignore[operator]
    first = made[0] if isinstance(made, list | tuple) else made
    if first.untyped_storage()._cdata != given.untyped_storage()._cdata:
        return None
    return source


def _way_to_the_owner(written: Node) -> list[Node]:
    return reachable([written], lambda node: filter(None, [_parent(node)]))


def _aliases(owner: Node, write: Node) -> list[Node]:
    """The owner, and what shares its memory before the write. Each comes after the one that it is made from."""

    def sharing(node: Node) -> list[Node]:
        earlier = [user for user in node.users if user < write]
        return [user for user in earlier if user.args and user.args[0] is node and _parent(user)]

    return reachable([owner], sharing)


def _later_readers(alias: Node, write: Node) -> list[Node]:
    return [user for user in alias.users if user > write]


def _apply(editor: Editor, node: Node) -> None:
    def call(target: Any, *args: Any, **kwargs: Any) -> Node:
        return editor.call(node, target, *args, **kwargs)

    written: Any = node.args[0]
    *views, owner = _way_to_the_owner(written)
    aliases = _aliases(owner, node)
    result = call(functional_form(node), *node.args, **node.kwargs)
    if nodes.dtype(result) != nodes.dtype(written):
        result = call(aten.to.dtype, result, nodes.dtype(written))
    updated = result
    for view in views:
        updated = _parent_with(updated, view, call)
    renewed = {owner: updated}

    def renew(alias: Node) -> Node:
        if alias not in renewed:
            source = renew(alias.all_input_nodes[0])
            if nodes.writes_in_place(alias):
                renewed[alias] = source
            else:
                renewed[alias] = call(alias.target, source, *alias.args[1:], **alias.kwargs)
        return renewed[alias]

    for alias in aliases:
        for reader in _later_readers(alias, node):
            reader.replace_input_with(alias, renew(alias))
    if node.users:
        node.replace_all_uses_with(renew(written))
    node.graph.erase_node(node)


def _parent_with(new: Node, view: Node, call: MakeNode) -> Node:
    """The tensor that the view was taken of, with new values where the view lies."""
    producer = nodes.producer(view)
    packet = nodes.packet(producer)
    parent, *rest = producer.args
    if nodes.writes_in_place(producer) or packet in _SAME_VALUES:
        return new
    if packet in _RESHAPES:
        return call(aten.reshape_as.default, new, parent)
    if packet in _OWN_INVERSES:
        return call(producer.target, new, *rest)
    given = nodes.arguments(producer)
    if packet is aten.permute:
        order = [axis % len(given["dims"]) for axis in given["dims"]]
        return call(aten.permute.default, new, [order.index(axis) for axis in range(len(order))])
    if packet is aten.diagonal:
        return call(aten.diagonal_scatter.default, parent, new, *rest)
    dim = given["dim"] % nodes.value(parent).ndim
    if packet is aten.select:
        return call(aten.select_scatter.default, parent, new, dim, given["index"])
    if packet is aten.slice:
        return call(aten.slice_scatter.default, parent, new, dim, given["start"], given["end"], given["step"])
    if packet is aten.narrow:
        end = _sum(given["start"], given["length"], call)
        return call(aten.slice_scatter.default, parent, new, dim, given["start"], end or None)
    position: Any = view.args[1]
    if packet is aten.unbind:
        return call(aten.select_scatter.default, parent, new, dim, position)
    lengths = [piece.shape[dim] for piece in nodes.value(producer)[: position + 1]]
    return call(aten.slice_scatter.default, parent, new, dim, sum(lengths[:-1]), sum(lengths))


def _sum(first: Any, second: Any, call: MakeNode) -> Any:
    if isinstance(first, int) and isinstance(second, int):
        return first + second
    return call(operator.add, first, second)


RULE = Rule(
    "functional-write",
    "the operator that makes a new tensor, whose result the later steps read",
    "Autocast casts a view before a write such as `mask[:, 0] = x`, so that the write changes a copy and is lost.",
    EXACT,
    _offer,
    expected=None,
    trigger=Trigger.AUTOCAST,
)
