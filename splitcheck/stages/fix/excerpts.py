"""Some nodes of a graph as a program of their own, on which a rewrite can be tried with any inputs."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch._export.verifier import TrainingIRVerifier
from torch.export import ExportedProgram, ExportGraphSignature
from torch.export.graph_signature import InputKind, InputSpec, OutputKind, OutputSpec, TensorArgument
from torch.fx import Graph, Node

from splitcheck.graph import nodes


class Excerpt:
    def __init__(self, span: Sequence[Node]) -> None:
        """The span is in running order."""
        unpacked = (member for node in span if node.op != "placeholder" for member in (node, *_unpacked(node)))
        members = list(dict.fromkeys(unpacked))
        read = dict.fromkeys(source for member in members for source in member.all_input_nodes)
        sources = [source for source in read if source not in members]
        weights = {source: _made_up_weight(source) for source in sources if _is_complex_weight(source)}
        self.members = members
        self.inputs = [source for source in sources if source not in weights]
        """The nodes of the whole graph that the excerpt reads."""

        graph = Graph()
        self.copies = {source: graph.placeholder(source.name) for source in (*weights, *self.inputs)}
        for source, placeholder in self.copies.items():
            placeholder.meta["val"] = nodes.value(source)
        for member in members:
            self.copies[member] = graph.node_copy(member, self.copies.__getitem__)
        results = [self.copies[member] for member in members if _is_result(member, members)]
        graph.output(tuple(results))

        named = {node: TensorArgument(node.name) for node in graph.nodes}  # sizes too: only the names are ever read
        constants = {self.copies[source].name: weight for source, weight in weights.items()}
        given = [InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(name), name) for name in constants]
        given += [InputSpec(InputKind.USER_INPUT, named[self.copies[source]], None) for source in self.inputs]
        returned = [OutputSpec(OutputKind.USER_OUTPUT, named[result], None) for result in results]
        self.program = ExportedProgram(
            torch.nn.Module(),
            graph,
            ExportGraphSignature(given, returned),
            state_dict={},
            range_constraints={},
            module_call_graph=[],
            constants={**constants},
            verifiers=[TrainingIRVerifier],
        )


def _unpacked(node: Node) -> list[Node]:
    """The readers that take a node's several results apart."""
    if isinstance(nodes.value(node), tuple | list):
        return [user for user in node.users if user.users]
    return []


def _is_result(member: Node, members: list[Node]) -> bool:
    if member.users and all(user in members for user in member.users):
        return False
    return isinstance(nodes.value(member), Tensor | int | torch.SymInt | torch.SymFloat | torch.SymBool)


def _is_complex_weight(source: Node) -> bool:
    """A rewrite may store such a one as pairs of real numbers, so it needs a value."""
    return source.op == "placeholder" and nodes.is_complex(source) and not nodes.dynamic_sizes(source)


def _made_up_weight(source: Node) -> Tensor:
    return torch.randn(nodes.value(source).shape, dtype=nodes.dtype(source), generator=torch.Generator().manual_seed(0))
