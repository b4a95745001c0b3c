"""The steps at which a program is quantised, and the float model that is left without ModelOpt's."""

import re
from collections.abc import Iterable

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.copying import copy_program
from splitcheck.graph.operator_kinds import is_cast, is_move, is_product
from splitcheck.graph.packages import MODELOPT_QUANTIZER
from splitcheck.graph.typed import FLOATS
from splitcheck.graph.walks import reachable

FP8 = torch.float8_e4m3fn
NAMES = {torch.int8: "INT8", FP8: "FP8"}
_OTHER_QUANTIZERS = re.compile(r"(aten|quantized_decomposed|torchao\w*)\.\w*quantize")
_BLOCK_QUANTIZER = "tensorrt.dynamic_block_quantize_op."


def is_modelopts(node: Node) -> bool:
    """Such a quantiser takes floats and gives them back rounded, so the float weights are still in the file."""
    return nodes.is_operator(node) and nodes.op_name(node).startswith((MODELOPT_QUANTIZER, _BLOCK_QUANTIZER))


def is_quantised_product(node: Node) -> bool:
    """TensorRT runs a product in 8 bits where both of its factors come from quantisers."""
    return is_product(node) and sum(map(_comes_from_a_quantiser, node.all_input_nodes)) >= 2


def _comes_from_a_quantiser(node: Node) -> bool:
    while is_move(node) or is_cast(node):
        node = node.all_input_nodes[0]
    return is_modelopts(node)


def quantised_steps(program: ExportedProgram) -> dict[Node, torch.dtype]:
    """Each quantiser and each quantised weight, as INT8 or FP8. Fewer bits count as the one of their kind."""
    inputs = nodes.user_inputs(program)
    from_inputs = set(reachable(inputs, lambda node: node.users))
    steps = {}
    for node in nodes.walk(program.graph_module):
        if is_modelopts(node):
            steps[node] = FP8 if nodes.arguments(node)["exponent_bits"] else torch.int8
        elif nodes.is_operator(node) and _OTHER_QUANTIZERS.match(nodes.op_name(node)):
            steps[node] = torch.int8
        elif _holds_a_subclasses_levels(node) or (node not in inputs and _is_quantised_weight(node, from_inputs)):
            steps[node] = FP8 if nodes.dtype(node) == FP8 else torch.int8
    return steps


def precision_name(program: ExportedProgram) -> str | None:
    """None for a program that is not quantised."""
    types = set(quantised_steps(program).values())
    return " and ".join(name for dtype, name in NAMES.items() if dtype in types) or None


def _is_quantised_weight(weight: Node, from_inputs: set[Node]) -> bool:
    """A mask in int8 is none: it meets the model's values before a product does."""

    def readers(node: Node) -> Iterable[Node]:
        return () if node in from_inputs else node.users

    is_narrow_input = weight.op == "placeholder" and nodes.dtype(weight) in NAMES
    return is_narrow_input and any(map(is_product, reachable([weight], readers)))


def _holds_a_subclasses_levels(node: Node) -> bool:
    """torchao's weight is a tensor subclass, which the graph takes apart into scales and levels, packed or not."""
    is_a_part = nodes.is_operator(node) and nodes.op_name(node).startswith("export.access_subclass_inner_tensor.")
    return is_a_part and nodes.dtype(node) not in FLOATS


def bypassed(program: ExportedProgram) -> ExportedProgram:
    """A copy without ModelOpt's quantisers."""
    copy = copy_program(program)
    for node in list(filter(is_modelopts, nodes.walk(copy.graph_module))):
        node.target = nodes.aten.clone.default  # the result is a tensor of its own, which the model may write to
        node.args = node.args[:1]
        node.kwargs = {}
    return copy
