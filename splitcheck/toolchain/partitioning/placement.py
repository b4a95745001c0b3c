"""Where the tensors of a CPU export are once it is compiled. Engines give theirs on the GPU, and nothing else moves."""

from collections.abc import Iterator
from typing import Any

from torch.fx import Node
from torch.utils._pytree import tree_leaves

from splitcheck.graph import nodes
from splitcheck.graph.walks import passed_by
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.upstream import has
from splitcheck.toolchain.partitioning.lower import Lowered

_COPIES = nodes.packets("copy copy_ slice_scatter select_scatter")
"""These take their source from any device."""
_TAKEN_FROM_THE_CPU = ("indices", "lengths", "input_lengths", "target_lengths", "batch_sizes")
_READ_CPU_ARGUMENTS = nodes.packets(
    "index _unsafe_index index_put index_put_ _unsafe_index_put _pack_padded_sequence _ctc_loss"
)


def steps_on_gpu(lowered: Lowered, in_engines: list[Node], inputs_on_gpu: bool) -> set[Node]:
    """The nodes whose tensors are on the GPU, in branches too. An engine takes its inputs from either device."""
    placed = set(in_engines)
    if inputs_on_gpu:  # the buffers that lowering has made inputs of are never moved
        inputs = lowered.module.graph.find_nodes(op="placeholder")
        placed.update(inputs[: len(inputs) - len(lowered.buffers)])
    weights_move = _weights_move(lowered)
    for node in nodes.walk(lowered.module):
        placed.update(inner for inner, outer in passed_by(node) if outer in placed)
        if node.op == "get_attr":
            is_placed = weights_move
        elif node.kwargs.get("device"):
            is_placed = False
        elif nodes.packet(node) in _COPIES:
            is_placed = node.args[0] in placed
        else:
            is_placed = not placed.isdisjoint(_tensors_read(node))
        if is_placed:
            placed.add(node)
    return placed


def left_on_the_cpu(in_pytorch: list[Node], on_gpu: set[Node]) -> Iterator[tuple[Node, Node]]:
    """Each step that reads from both devices, with what it reads from the CPU."""
    steps = [step for node in in_pytorch for step in nodes.with_inside(node) if not nodes.branches(step)]
    for node in steps:
        if nodes.packet(node) in _COPIES or on_gpu.isdisjoint(_tensors_read(node)):
            continue
        for source in _tensors_read(node):
            is_scalar = not any(tensor.ndim for tensor in nodes.results(source))
            if source not in on_gpu and not is_scalar and not _may_be_on_the_cpu(source, node):
                yield node, source


def _weights_move(lowered: Lowered) -> bool:
    """Whether `compile()` moves those of the PyTorch segments. The global partitioner makes no modules of those."""
    if has(Hook.SEGMENTS_STAY):
        return bool(lowered.call.settings.get("offload_module_to_cpu"))
    return lowered.settings.use_fast_partitioner


def _tensors_read(node: Node) -> list[Node]:
    return list(filter(nodes.results, node.all_input_nodes))


def _may_be_on_the_cpu(source: Node, reader: Node) -> bool:
    if nodes.packet(reader) not in _READ_CPU_ARGUMENTS:
        return False
    given: dict[str, Any] = nodes.arguments(reader)
    return source in tree_leaves([given.get(name) for name in _TAKEN_FROM_THE_CPU])
