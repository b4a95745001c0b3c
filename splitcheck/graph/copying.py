"""Copying a program, so that what is done to the copy leaves the original as it was."""

import copy
from dataclasses import replace
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves, tree_map

from splitcheck.graph import nodes

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def copy_program(program: ExportedProgram) -> ExportedProgram:
    """A program with its own graph and its own dynamic sizes, and the same weights."""
    module = copy.deepcopy(program.graph_module)
    for old, new in zip(program.graph.nodes, module.graph.nodes, strict=True):
        new.name = old.name  # copying renames one such as `input`, and the signature holds the names
    if shapes := shape_environment(module):
        _give_own_shapes(module, shapes)
    copied = program._update(module, copy.deepcopy(program.graph_signature))
    copied._example_inputs = program._example_inputs
    copied._guards_code = program._guards_code  # made anew, they would name the tensor that a sample was sliced from
    if shapes and any(isinstance(leaf, FakeTensor) for leaf in tree_leaves(program._example_inputs)):
        copied._example_inputs = nodes.as_call(copied, list(map(nodes.value, nodes.user_inputs(copied))))
    return copied


def source_meta(node: Node) -> dict[str, Any]:
    """Where the user wrote the node, for one that is added beside it."""
    return {key: node.meta[key] for key in ("stack_trace", "nn_module_stack", "torch_fn", "custom") if key in node.meta}


def finish_edits(program: ExportedProgram) -> None:
    """Brings the names of a copy's outputs, and its code, up to date with its graph."""
    results = tree_leaves(program.graph.output_node().args[0])
    for spec, result in zip(program.graph_signature.output_specs, results, strict=True):
        if isinstance(result, Node):
            spec.arg = replace(spec.arg, name=result.name)
    nodes.recompile(program.graph_module)


def shape_environment(module: GraphModule) -> Any:
    """torch's record of what is known about the graph's dynamic sizes. None where every size is fixed."""
    sizes = nodes.sizes_in(nodes.walk(module))
    dynamic = (size for size in sizes if isinstance(size, _SYMBOLIC) and size.node.expr.free_symbols)
    return next((size.node.shape_env for size in dynamic), None)


def _give_own_shapes(module: GraphModule, shared: Any) -> None:
    """Gives the graph its own record of sizes. Tracing narrows a size for every graph that shares the record."""
    shapes = copy.copy(shared)
    vars(shapes).update({name: _with_own_containers(value) for name, value in vars(shared).items()})
    mode = FakeTensorMode(shape_env=shapes, allow_non_fake_inputs=True, export=True)
    memory: dict[object, torch.Tensor] = {}

    def own(value: Any) -> Any:
        if isinstance(value, _SYMBOLIC):
            size = copy.copy(value.node)
            size.shape_env = shapes
            return type(value)(size)
        if not isinstance(value, FakeTensor):
            return value
        shape, strides, offset = tree_map(own, (list(value.shape), list(value.stride()), value.storage_offset()))
        if (storage := value.untyped_storage()._cdata) not in memory:
            memory[storage] = torch.empty(own(value.untyped_storage().nbytes()), dtype=torch.uint8, device="meta")
        meta = torch.empty(0, dtype=value.dtype, device="meta")
        meta.set_(memory[storage].untyped_storage(), offset, shape, strides)
        return FakeTensor(mode, meta.requires_grad_(value.requires_grad), value.device)

    for node in nodes.walk(module):
        if "val" in node.meta:
            node.meta["val"] = tree_map(own, node.meta["val"])


def _with_own_containers(value: Any) -> Any:
    if isinstance(value, dict):
        own = copy.copy(value)
        for key, item in value.items():
            own[key] = _with_own_containers(item)
        return own
    if isinstance(value, list | set):
        return copy.copy(value)
    return value
