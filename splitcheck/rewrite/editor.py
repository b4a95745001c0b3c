"""Adding nodes and constants to a copy of a program, and what a rewrite offers to do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from splitcheck import nodes
from splitcheck.toolchain.lower import copy_program

_PREFIX = "splitcheck"
_SOURCE_META = ("stack_trace", "nn_module_stack", "torch_fn", "custom")


@dataclass(frozen=True, eq=False)
class Site:
    """Nodes of the original program that are rewritten together, or left for a reason."""

    nodes: tuple[Node, ...]
    detail: str
    apply: Callable[["Editor", list[Node]], None] | None = None
    """Rewrites the editor's copies of the nodes. None where they are left."""
    tolerance: float = 0.0
    """The error allowed in the first node's result, as a share of the largest value that goes into it."""


class Editor:
    def __init__(self, original: ExportedProgram) -> None:
        self.program = copy_program(original)
        self.program._constants = dict(original.constants)
        self.copy_of = dict(zip(nodes.walk(original.graph_module), nodes.walk(self.program.graph_module), strict=True))
        self.replacement_of: dict[Node, Node] = {}
        self._callers = wrapper_calls(self.program.graph_module)
        self._mode: Any = detect_fake_mode([nodes.value(node) for node in self.program.graph.nodes])

    def call(self, before: Node, target: Any, *args: Any, **kwargs: Any) -> Node:
        """A new node just before `before`, with its source location."""
        with before.graph.inserting_before(before):
            node = before.graph.call_function(target, args, kwargs)
        node.meta = {key: before.meta[key] for key in _SOURCE_META if key in before.meta}
        with self._mode, enable_python_dispatcher():  # some native kernels, such as pad's, would freeze dynamic sizes
            node.meta["val"] = target(*map_arg(args, nodes.value), **map_arg(kwargs, nodes.value))
        return node

    def replace(self, old: Node, new: Node) -> None:
        """The new node takes the old one's name too, which the program's signature may hold."""
        old.replace_all_uses_with(new)
        old.graph.erase_node(old)
        new.name = old.name
        self.replacement_of[old] = new

    def constant(self, near: Node, tensor: torch.Tensor) -> Node:
        """The tensor as an input of the graph that `near` is in, on that node's device."""
        held = self.program.constants
        name = next(
            name for number in range(len(held), 1 << 30) if (name := f"{_PREFIX}_constant_{number}") not in held
        )
        held[name] = tensor
        with self._mode:
            fake = torch.empty(tensor.shape, dtype=tensor.dtype, device=nodes.value(near).device)
        return self._input(near.graph, name, fake)

    def finish(self) -> ExportedProgram:
        nodes.recompile(self.program.graph_module)
        self.program.validate()
        return self.program

    def _input(self, graph: Graph, name: str, fake: torch.Tensor) -> Node:
        specs, placeholders = self.program.graph_signature.input_specs, graph.find_nodes(op="placeholder")
        if graph is self.program.graph:  # constants come before the user's inputs
            at = sum(spec.kind != InputKind.USER_INPUT for spec in specs)
        else:
            at, caller = len(placeholders), self._callers[graph]
            caller.args = (*caller.args, self._input(caller.graph, name, fake))
        with graph.inserting_before(list(graph.nodes)[at]):
            node = graph.placeholder(f"c_{name}")
        node.meta["val"] = fake
        if graph is self.program.graph:
            specs.insert(at, InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(node.name), name))
        return node


def wrapper_calls(module: GraphModule) -> dict[Graph, Node]:
    """The graphs of `no_grad` and `autocast` regions, which can be given more inputs, and the nodes that call them."""
    calls: dict[Graph, Node] = {}
    for node in module.graph.nodes:
        if node.target in nodes.REGIONS:
            (region,) = nodes.branches(node)
            calls |= {region.graph: node} | wrapper_calls(region)
    return calls
