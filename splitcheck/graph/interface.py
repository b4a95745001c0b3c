"""What a caller sees of a program: its inputs, its outputs and what it writes to."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from splitcheck.graph import nodes
from splitcheck.graph.dimensions import Dimension, dynamic_dimensions

_VIEWS_IF_CONTIGUOUS = nodes.packets("contiguous reshape flatten")


def written(program: ExportedProgram) -> dict[str, InputKind]:
    """The buffers and inputs that the program changes, whether it writes in place or returns their new values."""
    signature = program.graph_signature
    in_place = {_base(target).name for node in program.graph.nodes for target in _written_by(node)}
    returned = {*signature.buffers_to_mutate.values(), *signature.user_inputs_to_mutate.values()}
    named = ((spec.target or spec.arg.name, spec) for spec in signature.input_specs)
    return {name: spec.kind for name, spec in named if spec.arg.name in in_place or name in returned}


def _written_by(node: Node) -> Iterator[Node]:
    if nodes.writes_in_place(node):
        given = nodes.arguments(node)
        for argument in node.target._schema.arguments:  # type: ignore[union-attr]
            if argument.alias_info and argument.alias_info.is_write:
                yield from (leaf for leaf in tree_leaves(given[argument.name]) if isinstance(leaf, Node))


def _base(view: Node) -> Node:
    while view.all_input_nodes and _shares_memory(view):
        view = view.all_input_nodes[0]
    return view


def _shares_memory(node: Node) -> bool:
    """Whether a result shares its first input's memory. Some operators that torch calls views copy where they must."""
    source = node.all_input_nodes[0]
    if nodes.packet(node) in nodes.CASTS:
        is_same = nodes.dtype(node) == nodes.dtype(source) and not nodes.changes_device(node)
        return nodes.is_view_or_write(node) and is_same and not nodes.arguments(node).get("copy")
    if nodes.packet(node) in _VIEWS_IF_CONTIGUOUS:
        return bool(nodes.value(source).is_contiguous())
    return nodes.is_view_or_write(nodes.producer(node))


def dynamic_shapes(program: ExportedProgram, dim: Callable[[Dimension], Any]) -> tuple[Any, ...] | None:
    """The argument of that name for exporting the program again, with `dim` making each entry. None if static."""
    dimensions = dynamic_dimensions(program)
    if not dimensions:
        return None

    def by_axis(node: Node) -> dict[int, Any] | None:
        if not isinstance(nodes.value(node), torch.Tensor):
            return None
        names = {axis: f"{node.name}:{axis}" for axis in nodes.dynamic_sizes(node)}
        return {axis: dim(dimensions[name]) for axis, name in names.items() if name in dimensions}

    args, kwargs = nodes.as_call(program, list(map(by_axis, nodes.user_inputs(program))))
    return (*args, *kwargs.values())


def losses(
    original: ExportedProgram, saved: ExportedProgram, its_state: set[str], has_own_ranges: bool
) -> Iterator[str]:
    """What the saved program lacks of the original's interface. Ranges that the user gave replace the exported ones."""
    for what, spec in (("inputs", "in_spec"), ("outputs", "out_spec")):
        before, after = (_layout(getattr(program.call_spec, spec)) for program in (original, saved))
        if before != after and not (what == "outputs" and is_wrapped(original, saved)):
            yield f"its {what} are laid out as {after}, and the model's as {before}"
            return
    names = {old.name: new.name for old, new in zip(*map(nodes.user_inputs, (original, saved)), strict=True)}
    kept = dynamic_dimensions(saved)
    for name, before_size in dynamic_dimensions(original).items():
        owner, _, axis = name.rpartition(":")
        if (now := kept.get(f"{names[owner]}:{axis}")) is None:
            yield f"{name} takes {before_size} in the model, and one size in the file"
        elif not (has_own_ranges or _covers(now, before_size)):
            yield f"{name} takes {before_size} in the model, and {now} in the file"
    state = written(original)
    if Counter(_kinds(original, state)) - Counter(_kinds(saved, its_state)):
        yield f"the model writes to {', '.join(state)}, and the file to {', '.join(sorted(its_state)) or 'nothing'}"


def _kinds(program: ExportedProgram, names: Collection[str]) -> Iterator[tuple[Any, int]]:
    """The type and rank of each of these buffers or inputs. Saving renames them, so names cannot be compared."""
    for spec, node in zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True):
        if (spec.target or spec.arg.name) in names:
            yield nodes.dtype(node), nodes.value(node).ndim


def is_wrapped(original: ExportedProgram, saved: ExportedProgram) -> bool:
    """Whether a lone output has become a tuple of one."""
    return (_layout(original.call_spec.out_spec), _layout(saved.call_spec.out_spec)) == ("*", "(*)")


def _covers(now: Dimension, before: Dimension) -> bool:
    """Whether one range holds another. Export treats 0 and 1 apart, and Torch-TensorRT makes up a missing bound."""
    is_high_enough = now.highest is None or before.highest is None or now.highest >= before.highest
    return now.lowest <= max(before.lowest, 2) and is_high_enough


def _layout(spec: Any) -> str:
    """The nesting and the names, with `*` for each value. A list counts as a tuple."""
    if spec.is_leaf():
        return "*"
    parts = {key: _layout(child) for key, child in _children(spec).items()}
    if any(isinstance(key, str) for key in parts):
        return "{" + ", ".join(sorted(f"{key}: {part}" for key, part in parts.items())) + "}"
    return f"({', '.join(parts.values())})"


def output_names(spec: Any, path: str = "output") -> Iterator[str]:
    """A name for each value of a structure, such as `logits` or `output[1]`."""
    if spec.is_leaf():
        yield path
    for key, child in _children(spec).items():
        if isinstance(key, str):
            name = f"{path}.{key}".removeprefix("output.")
        else:
            name = f"{path}[{key}]"
        yield from output_names(child, name)


def _children(spec: Any) -> dict[Any, Any]:
    """By key, or by position."""
    children = spec.children() if hasattr(spec, "children") else spec.children_specs  # torch 2.9 has only the second
    has_keys = isinstance(spec.context, list) and len(spec.context) == len(children)
    return dict(zip(spec.context if has_keys else range(len(children)), children, strict=True))
