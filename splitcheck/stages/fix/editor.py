"""Adding nodes and constants to a copy of a program, and keeping track of what made each node."""

import itertools
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch._guards import detect_fake_mode
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument
from torch.fx import Graph, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from splitcheck.errors import SplitcheckError
from splitcheck.graph import nodes
from splitcheck.graph.copying import copy_program
from splitcheck.toolchain.patches.sizes import symbolically

_SOURCE_META = ("stack_trace", "nn_module_stack", "torch_fn", "custom")
_NARROWED_BY_AUTOCAST = nodes.packets("mm bmm addmm mv convolution")

Place = tuple[int | str, ...]
"""Names a node in every draft: its position in the original, and for a new node the way from there."""


class RuleAt(NamedTuple):
    """One step of a draft: a rule, and the place of the node that it rewrites."""

    place: Place
    rule: str


@dataclass
class Draft:
    program: ExportedProgram
    places: dict[Node, Place]
    steps: dict[RuleAt, Node] = field(default_factory=dict)
    """In order, each with the node that it was applied to."""
    made_by: dict[Node, tuple[RuleAt, ...]] = field(default_factory=dict)
    results: dict[tuple[RuleAt, int], Node] = field(default_factory=dict)
    """The node that holds each result of a rewritten node."""

    @classmethod
    def of(cls, program: ExportedProgram) -> "Draft":
        return cls(program, {node: (position,) for position, node in enumerate(nodes.walk(program.graph_module))})


class Editor:
    def __init__(self, original: ExportedProgram) -> None:
        self._program = copy_program(original)
        self._program._constants = dict(original.constants)
        self._draft = Draft.of(self._program)
        self._at = {place: node for node, place in self._draft.places.items()}
        self._made: Counter[Place] = Counter()
        self._callers = {branch.graph: node for node in self._draft.places for branch in nodes.branches(node)}
        self._mode: Any = detect_fake_mode([nodes.value(node) for node in self._program.graph.nodes])

    def node_at(self, place: Place) -> Node | None:
        node = self._at.get(place)
        if node is None or node._erased:
            return None
        return node

    def begin(self, step: RuleAt) -> None:
        """The edits that follow belong to this step."""
        self._step = step
        self._draft.steps[step] = self._at[step.place]

    def cancel(self, step: RuleAt) -> None:
        """For a step that has made no edit."""
        self._draft.steps.pop(step, None)

    def places(self) -> list[Place]:
        """Of the nodes that there are now, in running order."""
        return [
            self._draft.places[node] for node in nodes.walk(self._program.graph_module) if node in self._draft.places
        ]

    def is_outermost(self, node: Node) -> bool:
        return node.graph is self._program.graph

    def weight(self, node: Node) -> torch.Tensor | None:
        """The value of a placeholder that is no input of the user's."""
        if node.op != "placeholder" or not self.is_outermost(node):
            return None
        held = self._program.state_dict | self._program.constants
        spec = next(spec for spec in self._program.graph_signature.input_specs if spec.arg.name == node.name)
        weight = held.get(spec.target or "")
        if not isinstance(weight, torch.Tensor):
            return None
        return weight.detach().cpu()

    def call(self, before: Node, target: Any, *args: Any, **kwargs: Any) -> Node:
        """A new node just before `before`, with its source location."""
        if getattr(target, "overloadpacket", None) in _NARROWED_BY_AUTOCAST and self._is_under_autocast(before.graph):
            raise SplitcheckError("autocast would run its matrix product in half precision")
        with before.graph.inserting_before(before):
            node = before.graph.call_function(target, args, kwargs)
        node.meta = {key: before.meta[key] for key in _SOURCE_META if key in before.meta}
        with symbolically(self._mode):
            node.meta["val"] = target(*map_arg(args, nodes.value), **map_arg(kwargs, nodes.value))
        kind = (*self._draft.places[before], self._step.rule, nodes.op_name(node))
        self._made[kind] += 1
        place = (*kind, self._made[kind])
        self._draft.places[node] = place
        self._draft.made_by[node] = (*self._draft.made_by.get(before, ()), self._step)
        self._at[place] = node
        return node

    def replace(self, old: Node, new: Node, result: int | None = None) -> None:
        """`result` says which of the step's results it is. It takes the old name too, which the signature may hold."""
        old.replace_all_uses_with(new)
        old.graph.erase_node(old)
        new.name = old.name
        self.hand_over(old, new)
        if result is not None:
            self._draft.results[self._step, result] = new

    def hand_over(self, old: Node, new: Node) -> None:
        """Where the old node held a result of an earlier step, the new one now does."""
        self._draft.results |= {key: new for key, node in self._draft.results.items() if node is old}

    def constant(self, near: Node, tensor: torch.Tensor, device: torch.device) -> Node:
        """The tensor as an input of the graph that `near` is in."""
        held = self._program.constants
        names = (f"splitcheck_constant_{number}" for number in itertools.count(len(held)))
        name = next(name for name in names if name not in held)
        held[name] = tensor.contiguous()
        with self._mode:
            fake = torch.empty(tensor.shape, dtype=tensor.dtype, device=device)
        return self._input(near.graph, name, fake)

    def finish(self) -> Draft:
        specs = self._program.graph_signature.output_specs
        for spec, result in zip(specs, tree_leaves(self._program.graph.output_node().args[0]), strict=True):
            if isinstance(result, Node):
                spec.arg = replace(spec.arg, name=result.name)
        nodes.recompile(self._program.graph_module)
        self._program.validate()
        return self._draft

    def _is_under_autocast(self, graph: Graph) -> bool:
        caller = self._callers.get(graph)
        if caller and caller.target is torch.ops.higher_order.wrap_with_autocast:
            return bool(caller.args[2])
        return caller is not None and self._is_under_autocast(caller.graph)

    def _input(self, graph: Graph, name: str, fake: torch.Tensor) -> Node:
        if graph is self._program.graph:
            specs = self._program.graph_signature.input_specs
            at = sum(spec.kind != InputKind.USER_INPUT for spec in specs)  # constants come before the user's inputs
            node = _placeholder(graph, at, name, fake)
            specs.insert(at, InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(node.name), name))
            return node
        caller = self._callers[graph]
        outer = self._input(caller.graph, name, fake)
        if caller.target in nodes.REGIONS:
            caller.args = (*caller.args, outer)
        else:  # the last argument of a `cond` or a loop lists what each of its graphs is given last
            operands: Any = caller.args[-1]
            caller.args = (*caller.args[:-1], type(operands)([*operands, outer]))
        graphs = [branch.graph for branch in nodes.branches(caller)]
        made = {other: _placeholder(other, len(other.find_nodes(op="placeholder")), name, fake) for other in graphs}
        return made[graph]


def _placeholder(graph: Graph, at: int, name: str, fake: torch.Tensor) -> Node:
    with graph.inserting_before(list(graph.nodes)[at]):
        node = graph.placeholder(f"c_{name}")
    node.meta["val"] = fake
    return node
