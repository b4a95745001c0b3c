"""What a caller sees of a program: its inputs, its outputs and what it writes to."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from splitcheck.graph import nodes
from splitcheck.graph.aliasing import bases_as_exported
from splitcheck.graph.dimensions import Dimension, dynamic_dimensions
from splitcheck.graph.walks import written_inputs


def written(program: ExportedProgram) -> dict[str, InputKind]:
    """The buffers and inputs that the program changes, whether it writes in place or returns their new values."""
    signature = program.graph_signature
    in_place = {node.name for node in written_inputs(program.graph_module, bases_as_exported)}
    returned = {*signature.buffers_to_mutate.values(), *signature.user_inputs_to_mutate.values()}
    named = ((spec.target or spec.arg.name, spec) for spec in signature.input_specs)
    return {name: spec.kind for name, spec in named if spec.arg.name in in_place or name in returned}


def held_by_input(program: ExportedProgram) -> dict[str, Any]:
    """The weight, buffer or constant behind each placeholder, by its name. None for an input of the user's."""
    held = program.state_dict | program.constants
    return {spec.arg.name: held.get(spec.target or "") for spec in program.graph_signature.input_specs}


def state_inputs(program: ExportedProgram) -> dict[str, Node]:
    """By name: the buffers, and the parameters that the program writes to."""
    signature = program.graph_signature
    changed = {node.name for node in written_inputs(program.graph_module)}
    names = {own: name for own, name in signature.inputs_to_parameters.items() if own in changed}
    names |= signature.inputs_to_buffers
    return {names[node.name]: node for node in program.graph.find_nodes(op="placeholder") if node.name in names}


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


def output_nodes(program: ExportedProgram) -> dict[str, Any]:
    """What gives each output, by its name: a node, or a constant."""
    results = zip(program.graph_signature.output_specs, tree_leaves(program.graph.output_node().args[0]), strict=True)
    makers = [result for spec, result in results if spec.kind == OutputKind.USER_OUTPUT]
    return dict(zip(output_names(program.call_spec.out_spec), makers, strict=True))


def output_names(spec: Any) -> list[str]:
    """A name of its own for each value of a structure, such as `logits` or `output[1]`."""
    names: list[str] = []
    for path in _paths(spec, "output"):
        name = path.removeprefix("output.")
        names.append(f"{name}#{len(names)}" if name in names else name)
    return names


def _paths(spec: Any, path: str) -> Iterator[str]:
    if spec.is_leaf():
        yield path
    for key, child in _children(spec).items():
        yield from _paths(child, f"{path}.{key}" if isinstance(key, str) else f"{path}[{key}]")


def _children(spec: Any) -> dict[Any, Any]:
    """By key, or by position."""
    children = spec.children() if hasattr(spec, "children") else spec.children_specs  # torch 2.9 has only the second
    has_keys = isinstance(spec.context, list) and len(spec.context) == len(children)
    return dict(zip(spec.context if has_keys else range(len(children)), children, strict=True))
