"""Weights of a CPU export that `compile()` does not move, though their step is fed from the GPU."""

from collections.abc import Iterator

from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.walks import reachable
from splitcheck.report import Caution
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.upstream import has
from splitcheck.toolchain.partitioning.lower import Lowered
from splitcheck.toolchain.partitioning.partition import Plan

LEFT_ON_THE_CPU = "weight-left-on-cpu"


def weights_left_behind(lowered: Lowered, plan: Plan) -> Iterator[Caution]:
    if not has(Hook.SEGMENTS_STAY) or nodes.cuda_device(lowered.module) or not plan.counts.engines:
        return
    for node in plan.ops(engine=False):
        for source in node.all_input_nodes:
            if source.op != "get_attr":
                continue
            held = nodes.attribute(lowered.module, source)
            if isinstance(held, Tensor) and held.ndim:  # a CPU scalar can join tensors on any device
                message = (
                    f"{_name(source, node, lowered)} stays on the CPU, where {nodes.op_name(node)} reads it in a "
                    "PyTorch segment. With tensors from the GPU beside it, the first call raises."
                )
                yield Caution(LEFT_ON_THE_CPU, message, node.name, nodes.source(node))


def _name(weight: Node, reader: Node, lowered: Lowered) -> str:
    """Constant folding renames a weight, so the original's are looked for before the step that reads it."""
    signature = lowered.call.program.graph_signature
    targets = {spec.arg.name: spec.target for spec in signature.input_specs if spec.target}
    if weight.target in targets.values():
        return f"The weight {weight.target}"
    original = lowered.original_of(reader)
    sources = original.all_input_nodes if original else []
    for source in sources:
        given = [node for node in reachable([source], lambda step: step.all_input_nodes) if node.op == "placeholder"]
        if given and all(node.name in targets for node in given):
            return f"The weight {targets[given[0].name]}"
    return "A constant"
