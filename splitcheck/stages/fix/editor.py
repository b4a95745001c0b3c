"""Adding nodes and constants to a copy of a program, and keeping track of what made each node."""

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch._guards import detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from splitcheck.graph import nodes
from splitcheck.graph.copying import copy_program, finish_edits, source_meta
from splitcheck.graph.walks import writes_to
from splitcheck.toolchain.patches.sizes import symbolically

Edit = Callable[["Editor", Node], None]
"""It may raise `Declined`, before its first change."""


class Place(NamedTuple):
    """Names a node in every draft."""

    original: Node
    """The original's node that it is, or that it comes from."""
    made_by: tuple["RuleAt", ...] = ()
    op: str = ""
    number: int = 0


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
    results: dict[Node, tuple[RuleAt, int]] = field(default_factory=dict)
    """Each node that holds a result of one of the original's, with the step that rewrote it and the result's index."""

    @classmethod
    def of(cls, original: ExportedProgram, copy: ExportedProgram) -> "Draft":
        pairs = zip(nodes.walk(copy.graph_module), nodes.walk(original.graph_module), strict=True)
        return cls(copy, {own: Place(node) for own, node in pairs})


class Editor:
    def __init__(self, original: ExportedProgram) -> None:
        self._program = copy_program(original)
        self._program._constants = dict(original.constants)
        self._draft = Draft.of(original, self._program)
        self._at = {place: node for node, place in self._draft.places.items()}
        self._made: Counter[Place] = Counter()
        self._callers = {branch.graph: node for node in self._draft.places for branch in nodes.branches(node)}
        values = [nodes.value(node) for node in self._program.graph.nodes]
        self._mode: Any = detect_fake_mode(values) or FakeTensorMode()  # an excerpt may hold only sizes

    def node_at(self, place: Place) -> Node | None:
        node = self._at.get(place)
        if node is None or node._erased:
            return None
        return node

    def apply(self, step: RuleAt, edit: Edit) -> None:
        self._step = step
        node = self._at[step.place]
        edit(self, node)
        self._draft.steps[step] = node

    def places(self) -> list[Place]:
        """Of the nodes that there are now, in running order."""
        return list(filter(None, map(self._draft.places.get, nodes.walk(self._program.graph_module))))

    def may_be_written_later(self, node: Node, reader: Node | None = None) -> bool:
        """Whether its memory may change after it has run, or after `reader` has, inside or outside any block."""
        writes = writes_to(node, self._callers.values())
        if not writes:
            return False
        order = list(nodes.walk(self._program.graph_module))
        return max(map(order.index, writes)) > order.index(reader or node)

    def is_under_autocast(self, node: Node) -> bool:
        caller = self._callers.get(node.graph)
        if caller and caller.target is torch.ops.higher_order.wrap_with_autocast:
            return bool(caller.args[2])
        return caller is not None and self.is_under_autocast(caller)

    def weight(self, node: Node) -> torch.Tensor | None:
        """The value of a placeholder that is no input of the user's, and that the graph gives no new value."""
        if node.graph is not self._program.graph:
            return None
        signature = self._program.graph_signature
        name = next(spec.target for spec in signature.input_specs if spec.arg.name == node.name)
        is_returned_anew = any(spec.target == name for spec in signature.output_specs)
        if name is None or is_returned_anew:
            return None
        weight: torch.Tensor = (self._program.state_dict | self._program.constants)[name]
        return weight.detach().cpu()

    def call(self, before: Node, target: Any, *args: Any, **kwargs: Any) -> Node:
        """A new node just before `before`, with its source location."""
        with before.graph.inserting_before(before):
            node = before.graph.call_function(target, args, kwargs)
        node.meta = source_meta(before)
        with symbolically(self._mode):
            node.meta["val"] = target(*map_arg(args, nodes.value), **map_arg(kwargs, nodes.value))
        near = self._draft.places[before]
        kind = Place(near.original, (*near.made_by, self._step), nodes.op_name(node))
        self._made[kind] += 1
        place = kind._replace(number=self._made[kind])
        self._draft.places[node] = place
        self._at[place] = node
        return node

    def replace(self, old: Node, new: Node, result: int | None = None) -> None:
        """`result` says which of the step's results it is. It takes the old name too, which the signature may hold."""
        old.replace_all_uses_with(new)
        old.graph.erase_node(old)
        new.name = old.name
        self.hand_over(old, new)
        if result is not None and not self._step.place.made_by:
            self._draft.results[new] = self._step, result

    def hand_over(self, old: Node, new: Node) -> None:
        """Where the old node held a result of an earlier step, the new one now does."""
        if old in self._draft.results:
            self._draft.results[new] = self._draft.results.pop(old)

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
        finish_edits(self._program)
        self._program.validate()
        return self._draft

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
