"""Which values enter which: through branches and writes in place, and on to the next call or turn of a loop."""

import operator
from collections import defaultdict
from collections.abc import Collection, Iterable

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from splitcheck.graph import nodes
from splitcheck.graph.operator_kinds import JOINS, is_cast, is_pointwise, is_product
from splitcheck.graph.typed import float_operands
from splitcheck.graph.walks import memory_of, passed_by, reachable, writes_to

_FILLS = nodes.packets("ones_like zeros_like full_like new_ones new_zeros new_full")
_COPIES = nodes.packets("copy copy_ fill fill_")
_LOOPS = (torch.ops.higher_order.while_loop, torch.ops.higher_order.scan)
_MUTATIONS = (OutputKind.BUFFER_MUTATION, OutputKind.USER_INPUT_MUTATION)


class Flow:
    def __init__(self, program: ExportedProgram) -> None:
        self.program = program
        self.given: dict[Node, Node] = {}
        """For each input of a branch, what its caller passes."""
        self.sources: dict[Node, list[Node]] = {}
        """For every node in running order: its operands, and the writes to them so far."""
        self.readers = defaultdict[Node, list[Node]](list)
        self._writes: dict[Node, list[Node]] = {}
        for node in nodes.walk(program.graph_module):
            self.given.update(passed_by(node))
            operands = [self.given[node]] if node in self.given else _operands(node)
            writes = (write for operand in operands for write in self._writes_to(operand) if write in self.sources)
            self.sources[node] = [*operands, *writes]
            for source in self.sources[node]:
                self.readers[source].append(node)

    def after(self, starts: Iterable[Node]) -> set[Node]:
        """The starts, and what is made of them short of a product."""
        return set(reachable(starts, lambda node: [reader for reader in self.readers[node] if not is_product(reader)]))

    def before(self, ends: Iterable[Node], within: Collection[Node]) -> list[Node]:
        """The ways to the ends that do not leave these nodes."""
        is_within = within.__contains__
        return reachable(filter(is_within, ends), lambda node: filter(is_within, self.sources[node]))

    def carried(self) -> dict[Node, list[Node]]:
        """The inputs that hold another value in the next call or turn, each with the nodes that give it."""
        inputs = self.program.graph.find_nodes(op="placeholder")
        new_values = defaultdict(list, {node: [*self._writes_to(node)] for node in inputs if self._writes_to(node)})
        for node in self.sources:
            if node.target in _LOOPS:
                body = nodes.branches(node)[-1]
                for held, result in zip(body.graph.find_nodes(op="placeholder"), _results(body), strict=False):
                    new_values[held].append(result)
        signature = self.program.graph_signature
        by_target = {spec.target or node.name: node for spec, node in zip(signature.input_specs, inputs, strict=True)}
        for spec, result in zip(signature.output_specs, _results(self.program.graph_module), strict=True):
            if spec.kind in _MUTATIONS:
                new_values[by_target[spec.target or ""]].append(result)
        return new_values

    def _writes_to(self, node: Node) -> list[Node]:
        """Found once for each memory, as an unrolled loop makes thousands of views of one tensor."""
        if node not in self._writes:
            self._writes |= dict.fromkeys([node, *memory_of([node])], writes_to(node))
        return self._writes[node]


def _results(module: GraphModule) -> list[Node]:
    return tree_leaves(module.graph.output_node().args[0])


def _operands(node: Node) -> list[Node]:
    """Those whose values enter its result, and are not its sizes, its indices or an example of its type."""
    if node.op != "call_function" or nodes.branches(node) or nodes.packet(node) is nodes.aten.sym_size:
        return []
    if node.target is operator.getitem and (branches := nodes.branches(node.all_input_nodes[0])):
        position: int = node.args[1]  # type: ignore[assignment]
        results = (result for branch in branches for result in _results(branch)[position : position + 1])
        return [result for result in results if isinstance(result, Node)]
    single = [argument for argument in (*node.args, *node.kwargs.values()) if isinstance(argument, Node)]
    if is_cast(node):
        return single[:1]
    if nodes.packet(node) in _FILLS:
        return single[1:]
    if nodes.packet(node) in JOINS:
        return node.all_input_nodes
    if is_pointwise(node) or nodes.packet(node) in _COPIES or not float_operands(node):
        return single
    conditions = [source for source in node.all_input_nodes if nodes.dtype(source) == torch.bool]
    return float_operands(node) + conditions
