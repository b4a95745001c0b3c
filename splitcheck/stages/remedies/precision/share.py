"""How much of a model runs in half precision."""

from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.cost import Cost
from splitcheck.graph.operator_kinds import is_cast, is_move
from splitcheck.toolchain.partitioning.lower import Lowered


def half_share(lowered: Lowered) -> float:
    """The share of the floating-point arithmetic, by multiplications and elements."""
    if not lowered.half:
        return 0.0
    cost = Cost({})
    total = 0
    in_half = 0
    for node in filter(is_arithmetic, nodes.walk(lowered.module)):
        operations = cost.operations(node)
        total += operations
        if nodes.tensors(node)[0].dtype.endswith("16"):
            in_half += operations
    return in_half / total if total else 0.0


def is_arithmetic(node: Node) -> bool:
    if not nodes.is_operator(node) or is_move(node) or is_cast(node) or nodes.branches(node):
        return False
    results = nodes.tensors(node)
    return bool(results) and "float" in results[0].dtype
