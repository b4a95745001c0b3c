"""How much of a model runs in half precision."""

from collections.abc import Callable

from torch.fx import GraphModule, Node

from splitcheck.graph import nodes
from splitcheck.graph.cost import Cost
from splitcheck.graph.operator_kinds import is_cast, is_move
from splitcheck.graph.quantisers import is_modelopts, is_quantised_product
from splitcheck.toolchain.partitioning.lower import Lowered

_WRITES = nodes.packets("copy copy_ index_copy index_copy_ index_put index_put_ scatter slice_scatter select_scatter")
"""The result of one is the whole tensor, such as a cache, of which it has only replaced a part."""


def _is_half(node: Node) -> bool:
    return nodes.tensors(node)[0].dtype.endswith("16")


def half_share(lowered: Lowered, counts: Callable[[Node], bool] = _is_half) -> float | None:
    """Where lowering has folded all the arithmetic into constants, it is the program's."""
    share = share_in(lowered.module, counts)
    return share_in(lowered.call.program.graph_module, counts) if share is None else share


def share_in_16_bits_or_fewer(lowered: Lowered) -> float | None:
    """None also where TensorRT picks the types."""
    if lowered.picks_precision:
        return None
    return half_share(lowered, lambda node: _is_half(node) or is_quantised_product(node))


def share_in(module: GraphModule, counts: Callable[[Node], bool] = _is_half) -> float | None:
    """The share of the floating-point arithmetic, by multiplications and elements. None where there is none."""
    cost = Cost({})
    operations = {node: cost.operations(node) for node in nodes.walk(module) if _is_arithmetic(node)}
    total = sum(operations.values())
    return sum(count for node, count in operations.items() if counts(node)) / total if total else None


def _is_arithmetic(node: Node) -> bool:
    if not nodes.is_operator(node) or is_move(node) or is_cast(node) or is_modelopts(node) or nodes.branches(node):
        return False
    results = nodes.tensors(node)
    return bool(results) and "float" in results[0].dtype and nodes.packet(node) not in _WRITES
