import operator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_aggregate, map_arg
from torch.utils._pytree import tree_leaves

from splitcheck.graph import nodes
from splitcheck.graph.nodes import aten
from splitcheck.graph.operator_kinds import JOINS, PICKS, RESHAPES, SLICES
from splitcheck.graph.policy_rules import CAST_SOURCES
from splitcheck.graph.walks import reachable
from splitcheck.stages.fix.editor import Edit, Editor
from splitcheck.stages.fix.rule import EXACT, Declined, Rule

_MOVES = RESHAPES | SLICES | JOINS
_PICKS = PICKS | nodes.packets("amax amin")  # only the first argument holds pixels
_WRAPPING = nodes.packets("add sub rsub mul neg")
_IN_RANGE = nodes.packets(
    "floor_divide div remainder clamp clamp_min clamp_max minimum maximum abs pad constant_pad_nd"
)
_PROMOTING = nodes.packets("add sub rsub mul div true_divide")
_COMPARING = nodes.packets("eq ne lt le gt ge")


def _offer(node: Node) -> Edit | None:
    if not _is_uint8(node) or nodes.resize_call(node):
        return None
    if not _can_rewrite(node):
        raise Declined(_why_left(node))
    is_lone_cast = nodes.packet(node) in nodes.CASTS and len(_run_of(node)) == 1
    if is_lone_cast and not any(_takes_twin(user, node) for user in node.users):
        raise Declined("what reads it needs uint8, so rewriting it does not improve the partition")
    return _apply


def _run_of(node: Node) -> set[Node]:
    """The uint8 nodes that are joined to this one."""
    return set(reachable([node], lambda member: filter(_can_rewrite, (*member.all_input_nodes, *member.users))))


def _span(node: Node) -> list[Node]:
    run = _run_of(node)
    readers = {user for member in run for user in member.users if _takes_twin(user, member)}
    return sorted(run | readers)


def _is_uint8(node: Node) -> bool:
    return node.op != "output" and {tensor.dtype for tensor in nodes.results(node)} == {torch.uint8}


def _scalars(node: Node) -> list[Any]:
    """The arguments that take part in the arithmetic as numbers."""
    given = (*node.args[3 if nodes.packet(node) is aten.pad else 1 :], *node.kwargs.values())
    return [x for x in map(nodes.value, given) if isinstance(x, int | float | torch.SymInt | torch.SymFloat)]


def _can_rewrite(node: Node) -> bool:
    packet = nodes.packet(node)
    if node.target is operator.getitem:
        return _can_rewrite(node.all_input_nodes[0])
    if not _is_uint8(node) or node.target is aten.view.dtype:
        return False
    if packet in nodes.CASTS:
        return not nodes.changes_device(node) and nodes.dtype(node.args[0]) in (*CAST_SOURCES, torch.uint8)
    if packet in _WRAPPING | _IN_RANGE:
        operands = [nodes.dtype(source) for source in node.all_input_nodes]
        scalars_fit = all(
            isinstance(scalar, int | float) and (packet in _WRAPPING or scalar in range(256))
            for scalar in _scalars(node)
        )
        return scalars_fit and all(operand == torch.uint8 for operand in operands)
    return packet in _MOVES | _PICKS and all(nodes.dtype(leaf) == torch.uint8 for leaf in tree_leaves(node.args[0]))


def _why_left(node: Node) -> str:
    if nodes.packet(node) not in nodes.CASTS:
        return "there is no exact int32 form of this operator here"
    if nodes.dtype(node.args[0]) == torch.int8:
        return (
            "standard TensorRT takes int8 as quantized data and fails to build this cast, though TensorRT-RTX may not"
        )
    if nodes.changes_device(node):
        return "it changes device"
    return f"TensorRT lacks {nodes.dtype_name(nodes.dtype(node.args[0]))}"


def _apply(editor: Editor, start: Node) -> None:
    """Each node of the run gets an int32 twin. A reader that needs uint8, such as an output, gets that cast back."""
    run = sorted(_run_of(start))
    touched = {*run, *(source for member in run for source in member.all_input_nodes)}
    if any(map(editor.may_be_written_later, filter(_is_uint8, touched))):
        raise Declined("the model changes a uint8 tensor in place, which an int32 copy would not follow")
    twins: dict[Node, Node] = {}
    for node in run:
        twins[node] = _twin(editor, node, twins)
        editor.hand_over(node, twins[node])
    for node in reversed(run):
        for user in [user for user in node.users if _takes_twin(user, node)]:
            _read_twin(editor, user, node, twins[node])
        if node.users:
            editor.replace(node, editor.call(node, aten._to_copy.default, twins[node], dtype=torch.uint8))
        else:
            node.graph.erase_node(node)


def _twin(editor: Editor, node: Node, twins: dict[Node, Node]) -> Node:
    def wide(operand: Node) -> Node:
        if operand not in twins and _is_uint8(operand):
            twins[operand] = editor.call(node, aten._to_copy.default, operand, dtype=torch.int32)
        return twins.get(operand, operand)

    packet = nodes.packet(node)
    first = node.args[0]
    if packet in nodes.CASTS:
        assert isinstance(first, Node)
        if _is_uint8(first):
            return _with_layout(editor, node, wide(first))
        if nodes.dtype(first) != torch.bool:  # truncate toward zero, then wrap
            first = _wrap(editor, node, editor.call(node, aten._to_copy.default, first, dtype=torch.int64))
        return _with_layout(editor, node, editor.call(node, aten._to_copy.default, first, dtype=torch.int32))
    if packet in _PICKS:
        return editor.call(node, node.target, map_arg(first, wide), *node.args[1:], **node.kwargs)
    args = map_arg(node.args, wide)
    kwargs = map_arg(node.kwargs, wide)
    if packet not in _WRAPPING:
        return editor.call(node, node.target, *args, **kwargs)
    args, kwargs = map_aggregate((args, kwargs), lambda operand: operand % 256 if isinstance(operand, int) else operand)
    return _wrap(editor, node, editor.call(node, node.target, *args, **kwargs))


def _wrap(editor: Editor, before: Node, value: Node) -> Node:
    turns = editor.call(before, aten.floor_divide.default, value, 256)
    return editor.call(before, aten.sub.Tensor, value, editor.call(before, aten.mul.Tensor, turns, 256))


def _with_layout(editor: Editor, cast: Node, twin: Node) -> Node:
    if (layout := cast.kwargs.get("memory_format")) in (None, torch.preserve_format):
        return twin
    return editor.call(cast, aten.clone.default, twin, memory_format=layout)


def _takes_twin(user: Node, node: Node) -> bool:
    """Whether a reader gives the same answer on int32."""
    packet = nodes.packet(user)
    if packet in nodes.CASTS:
        return user.args[0] is node and not _is_uint8(user) and not nodes.changes_device(user)
    if packet in _COMPARING:
        reads_no_other = user.all_input_nodes == [node]  # asking whether a dynamic size is a byte would freeze it
        return reads_no_other and all(isinstance(scalar, float) or scalar in range(256) for scalar in _scalars(user))
    is_promoted = packet in _PROMOTING and nodes.value(user).dtype.is_floating_point
    return is_promoted or packet in (aten.sym_size, aten._assert_tensor_metadata)


def _read_twin(editor: Editor, user: Node, node: Node, twin: Node) -> None:
    if nodes.packet(user) is aten._assert_tensor_metadata:
        user.graph.erase_node(user)
    elif nodes.packet(user) in nodes.CASTS:
        if nodes.dtype(user) == torch.float64:  # through float32, as truncate_double takes no int32 source
            twin = editor.call(user, aten._to_copy.default, twin, dtype=torch.float32)
        cast = editor.call(user, aten._to_copy.default, twin, dtype=nodes.dtype(user))
        editor.replace(user, _with_layout(editor, user, cast))
    else:
        user.replace_input_with(node, twin)


RULE = Rule(
    "uint8",
    "int32 with an exact wrap at 256, for it and the uint8 nodes that are joined to it",
    "TensorRT allows uint8 only at the inputs and outputs of an engine. A uint8 output stays uint8, so the cast that "
    "makes it stays in PyTorch.",
    EXACT,
    _offer,
    span=_span,
)
