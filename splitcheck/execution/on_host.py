"""Running a program on the CPU, whatever device it was exported on."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves, tree_map_only

from splitcheck import nodes

Hook = Callable[[Any, Any], Any]
"""Given a node's result and its first argument, returns the result to go on with."""


def run_on_host(program: ExportedProgram, inputs: list[Any], hooks: Mapping[Node, Hook] | None = None) -> list[Any]:
    """The flat outputs. The program, its buffers and the inputs are left as they were."""
    module = copy.deepcopy(program.graph_module)
    for original, node in list(zip(nodes.walk(program.graph_module), nodes.walk(module), strict=True)):
        node.args, node.kwargs = tree_map_only(torch.device, lambda _: torch.device("cpu"), (node.args, node.kwargs))
        if node.target is torch.ops.higher_order.wrap_with_autocast:
            node.update_arg(0, "cpu")
        if node.target is nodes.aten.view.default:  # CPU kernels may lay a result out otherwise than CUDA's did
            node.target = nodes.aten.reshape.default
        if nodes.resize_call(node) and nodes.dtype(node) in (torch.float16, torch.bfloat16):
            node.target = _in_float32(node.target)
        if hooks and original in hooks:
            _attach(hooks[original], node)
    for each in module.modules():
        if isinstance(each, GraphModule):
            each.recompile()
    held, given = program.state_dict | program.constants, iter(inputs)
    values = []
    for spec in program.graph_signature.input_specs:
        value = next(given) if spec.kind == InputKind.USER_INPUT else held[spec.target or ""]
        values.append(value.clone() if isinstance(value, torch.Tensor) and spec.kind != InputKind.PARAMETER else value)
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # two runs of a model that draws random numbers must draw the same
        return tree_leaves(module(*values))


def _in_float32(resize: Any) -> Callable[..., torch.Tensor]:
    """The CPU has no half-precision antialiasing. CUDA's kernel sums in float32 too."""

    def widened(image: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        result: torch.Tensor = resize(image.float(), *args, **kwargs)
        return result.to(image.dtype)

    return widened


def _attach(hook: Hook, node: Node) -> None:
    def hooked(result: Any, first: Any) -> Any:
        return hook(result, first)

    with node.graph.inserting_after(node):
        after = node.graph.call_function(hooked, (node, node.args[0]))
    after.meta = node.meta
    node.replace_all_uses_with(after, lambda user: user is not after)
