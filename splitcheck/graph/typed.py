"""Writing a precision into a graph: casts round its steps, so that each runs in half precision or in float32.

Only casts are added. Weights, inputs, outputs and what crosses into a branch keep their types.
"""

import operator
from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate
from torch.utils._pytree import tree_map_only

from splitcheck.graph import nodes
from splitcheck.graph.aliasing import bases, changes_only_the_view, written_by
from splitcheck.graph.copying import copy_program, finish_edits, source_meta
from splitcheck.graph.execution.cpu_kernels import is_seeded
from splitcheck.graph.nodes import aten
from splitcheck.graph.operator_kinds import JOINS, has_autocast_rule, is_cast, is_move
from splitcheck.graph.packages import MODELOPT_QUANTIZER
from splitcheck.graph.walks import memory_of

FLOATS = (torch.float16, torch.bfloat16, torch.float32)
"""The types that a step can be given, the narrowest first."""
INTEGERS = (torch.int16, torch.int32, torch.int64)
_SELECTIONS = nodes.packets(
    "where masked_fill pad constant_pad_nd lift_fresh_copy copy index_copy index_put slice_scatter select_scatter"
)
_PROMOTING = JOINS | nodes.packets("where masked_fill copy")
"""These take integers as values, and not as indices."""


class _Memory(NamedTuple):
    members: set[Node]
    """Those in one graph, as what crosses into a branch or a block keeps its type."""
    is_pinned: bool
    """It comes from outside that graph, or a node that must be given the exported type may share it or write to it."""


class _Memories(dict[Node, _Memory]):
    """By node. Each is found once, as an unrolled loop makes thousands of views of one tensor."""

    def __missing__(self, node: Node) -> _Memory:
        members = {member for member in memory_of([node]) if member.graph is node.graph}
        holders = (user for member in members for user in member.users if member in (*bases(user), *written_by(user)))
        is_given = any(
            member.op == "placeholder" or nodes.producer(member).target in nodes.REGIONS for member in members
        )
        self.update(dict.fromkeys(members, _Memory(members, is_given or any(map(_keeps_its_types, holders)))))
        return self[node]


def typed(
    program: ExportedProgram, half: torch.dtype, wide: Collection[Node]
) -> tuple[ExportedProgram, dict[Node, Node]]:
    """A copy in which the `wide` steps run in float32, and the others in `half`.

    With it comes, for each of its nodes, the node of `program` whose value that holds.
    """
    copy = copy_program(program)
    origins = dict(zip(nodes.walk(copy.graph_module), nodes.walk(program.graph_module), strict=True))
    _Writer(origins, half, wide).write(copy.graph_module, is_under_autocast=False)
    finish_edits(copy)
    return copy, origins


def steps(program: ExportedProgram) -> list[Node]:
    """The nodes whose type is ours to choose, in running order."""
    memories = _Memories()
    return [node for node in nodes.walk(program.graph_module) if _is_step(node, memories)]


def own_type(node: Node) -> torch.dtype | None:
    """That of its first floating-point result, as it was exported."""
    return next((dtype for dtype in _types(node) if dtype in FLOATS), None)


def rounds(step: Node) -> bool:
    """Whether it is given half precision unless it is made wide.

    A step that only picks among values takes their type, and one that makes float32 of something else goes on doing so.
    """
    if nodes.packet(step) in _PROMOTING and float_operands(step) and any(map(_is_integer, step.all_input_nodes)):
        return True
    if is_move(step) or nodes.packet(step) in _SELECTIONS or own_type(step) is None:
        return False
    return own_type(step) != torch.float32 or (bool(float_operands(step)) and not is_cast(step))


def float_operands(node: Node) -> list[Node]:
    return [source for source in node.all_input_nodes if nodes.dtype(source) in FLOATS]


def _is_integer(node: Node) -> bool:
    return nodes.dtype(node) in INTEGERS or isinstance(nodes.value(node), torch.SymInt)


def _is_step(node: Node, memories: _Memories) -> bool:
    if not nodes.is_operator(node) or own_type(node) is None or _keeps_its_types(node) or _is_quantiser(node):
        return False
    if _is_write(node):
        return not memories[node].is_pinned
    return not _is_alias(node)


def _keeps_its_types(node: Node) -> bool:
    """We do not know what another type would do to it: to its kernel, its bits or the numbers that it draws."""
    if node.target is operator.getitem or _is_quantiser(node):
        return False
    if not nodes.op_name(node).startswith("aten.") or node.target is aten.view.dtype:
        return True
    if (bases(node) and not _is_alias(node)) or _updates_statistics(node):
        return True
    draws_numbers = is_seeded(node) and nodes.arguments(node).get("train", True)
    inexact = [dtype for dtype in _types(node, *node.all_input_nodes) if dtype.is_floating_point or dtype.is_complex]
    return draws_numbers or any(dtype not in FLOATS for dtype in inexact)


def _is_left_to_autocast(node: Node) -> bool:
    """Whether it is no step of ours, and autocast gave it operands that it takes, as it does an FFT or NMS."""
    return has_autocast_rule(node) and _keeps_its_types(node)


def _updates_statistics(node: Node) -> bool:
    """A norm in training writes to its running mean, though its schema may not say so."""
    given = nodes.arguments(node)
    return given.get("running_mean") is not None and bool(given.get("training") or given.get("use_input_stats"))


def _is_alias(node: Node) -> bool:
    """Whether its result may lie in the memory of its first argument, and of no other."""
    return bool(node.args) and bases(node) == [node.args[0]]


def _is_write(node: Node) -> bool:
    return nodes.writes_in_place(node) and _is_alias(node) and not changes_only_the_view(node)


def _is_quantiser(node: Node) -> bool:
    return nodes.op_name(node) == MODELOPT_QUANTIZER


def _types(*holders: Node) -> list[torch.dtype]:
    return [tensor.dtype for tensor in nodes.results(*holders)]


class _Writer:
    """Changes the copy in running order. What a node is, it asks of the node's origin, which stays as it was."""

    def __init__(self, origins: dict[Node, Node], half: torch.dtype, wide: Collection[Node]) -> None:
        self._origins = origins
        self._half = half
        self._wide = wide
        self._memories = _Memories()
        self._casts: dict[tuple[Node, torch.dtype], Node] = {}

    def write(self, module: GraphModule, is_under_autocast: bool) -> None:
        for node in list(module.graph.nodes):
            origin = self._origins[node]
            if node.target is operator.getitem:
                node.meta["val"] = nodes.value(node.args[0])[node.args[1]]
            elif is_under_autocast and _is_left_to_autocast(origin):
                self._retype(node, torch.float32, is_under_autocast)
            elif node.op == "output" or (node.op == "call_function" and _keeps_its_types(origin)):
                self._keep_types(node, is_under_autocast)
            elif node.op == "call_function" and (own_type(origin) or float_operands(origin)):
                self._retype(node, self._type_for(node), is_under_autocast)
            if nodes.dtype(origin) in FLOATS and not _is_alias(origin):
                self._settle_memory(node)
            for written in written_by(origin):
                self._forget_casts(self._memories[written].members)

    def _keep_types(self, node: Node, is_under_autocast: bool) -> None:
        for source in float_operands(node):
            self._read_as(node, source, nodes.dtype(self._origins[source]))
        if node.target is torch.ops.higher_order.wrap_with_autocast:  # the casts say from now on what it did
            is_under_autocast = bool(node.args[2])
            node.update_arg(2, False)
        for branch in nodes.branches(node):
            self.write(branch, is_under_autocast)

    def _retype(self, node: Node, dtype: torch.dtype, is_under_autocast: bool) -> None:
        origin = self._origins[node]
        own = own_type(origin)
        operands = self._operands(node)
        reads_as_exported = all(nodes.dtype(source) == nodes.dtype(self._origins[source]) for source in operands)
        if own not in (dtype, None) or is_under_autocast or not reads_as_exported:
            for source in operands:
                self._read_as(node, source, dtype)
        if is_cast(origin) and not _is_alias(origin) and nodes.dtype(node.args[0]) == dtype:
            node.update_arg(0, self._added(node, node.args[0], aten.clone.default))  # or the cast would be a view

        def retyped(argument: Any) -> Any:
            return dtype if isinstance(argument, torch.dtype) and argument in FLOATS else argument

        node.args, node.kwargs = map_aggregate((node.args, node.kwargs), retyped)
        if own not in (dtype, None):
            node.meta["val"] = _retyped(nodes.value(node), own, dtype)

    def _type_for(self, node: Node) -> torch.dtype:
        origin = self._origins[node]
        read = [nodes.value(source).dtype for source in float_operands(node)]
        if _is_alias(origin) and own_type(origin):
            return nodes.value(node.args[0]).dtype  # type: ignore[no-any-return]
        if _is_quantiser(origin):  # TensorRT fuses it with the layer that reads it only if no cast comes between
            return torch.float32 if any(user in self._wide for user in origin.users) else self._half
        if origin in self._wide:
            return torch.float32
        if rounds(origin):
            return self._half
        if own_type(origin) and (is_cast(origin) or not read):
            return own_type(origin)  # type: ignore[return-value]
        return max(read, key=FLOATS.index)  # type: ignore[no-any-return]

    def _operands(self, node: Node) -> list[Node]:
        """Those that must have the step's type."""
        if _is_quantiser(node):
            return node.all_input_nodes[:1]
        return [source for source in float_operands(node) if not is_cast(node) or source is not node.args[0]]

    def _settle_memory(self, owner: Node) -> None:
        """A cast would part a write from the tensor that it changes. So a tensor gets its type where it is made."""
        origin = self._origins[owner]
        memory = self._memories[origin]
        if memory.is_pinned:
            dtype = nodes.value(origin).dtype
        elif any(write in self._wide for write in filter(_is_write, memory.members)):
            dtype = torch.float32
        else:
            return
        if dtype != nodes.dtype(owner):
            cast = self._cast(owner.next, owner, dtype)
            cast.meta |= source_meta(owner)
            owner.replace_all_uses_with(cast, lambda user: user is not cast)

    def _forget_casts(self, written: Collection[Node]) -> None:
        self._casts = {key: cast for key, cast in self._casts.items() if self._origins[cast] not in written}

    def _read_as(self, reader: Node, source: Node, dtype: Any) -> None:
        if nodes.dtype(source) == dtype:
            return
        if (source, dtype) not in self._casts:
            self._casts[source, dtype] = self._cast(reader, source, dtype)
        reader.replace_input_with(source, self._casts[source, dtype])

    def _cast(self, before: Node, source: Node, dtype: torch.dtype) -> Node:
        cast = self._added(before, source, aten._to_copy.default, dtype=dtype)
        cast.meta["val"] = _retyped(nodes.value(source), nodes.dtype(source), dtype)
        return cast

    def _added(self, before: Node, source: Any, target: Any, **kwargs: Any) -> Node:
        with before.graph.inserting_before(before):
            name = f"{source.name}_{nodes.dtype_name(kwargs.get('dtype', nodes.dtype(source)))}"
            node = before.graph.create_node("call_function", target, (source,), kwargs, name)
        node.meta = source_meta(source if before.op == "output" else before) | {"val": nodes.value(source)}
        self._origins[node] = self._origins[source]
        return node


def _retyped(value: Any, old: torch.dtype | None, new: torch.dtype) -> Any:
    def retyped(tensor: FakeTensor) -> FakeTensor:
        if tensor.dtype != old:
            return tensor
        meta = torch.empty_strided(tensor.shape, tensor.stride(), dtype=new, device="meta")
        return FakeTensor(tensor.fake_mode, meta, tensor.device)

    return tree_map_only(FakeTensor, retyped, value)
