"""Tensors of a CPU export that `compile()` does not move, though their step is fed from the GPU."""

from collections.abc import Iterator

from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.walks import passed_by, reachable
from splitcheck.report import Caution
from splitcheck.toolchain.partitioning.lower import Lowered
from splitcheck.toolchain.partitioning.partition import Plan
from splitcheck.toolchain.partitioning.placement import left_on_the_cpu, steps_on_gpu

LEFT_ON_THE_CPU = "weight-left-on-cpu"
_MOVE = "Move the program to the GPU first: here, add --device cuda."


def weights_left_behind(lowered: Lowered, plan: Plan) -> Iterator[Caution]:
    if nodes.cuda_device(lowered.module) or not plan.counts.engines:
        return
    if not lowered.call.settings.get("lift_mutable_buffers"):  # the caller of a bare engine holds its caches
        yield from _caches(lowered, plan)
    mixed = _mixed(lowered, plan, inputs_on_gpu=True)
    raises_with_any_inputs = any(_takes_one_device(node) for node, _ in _mixed(lowered, plan, inputs_on_gpu=False))
    for node, source in mixed:
        raises = raises_with_any_inputs and _takes_one_device(node)
        if raises:
            effect = "so the first call raises"
        elif _takes_one_device(node):
            effect = "so a call with inputs on the GPU raises"
        else:
            effect = "which its kernel may refuse"
        message = (
            f"{_name(source, node, lowered)} stays on the CPU. {nodes.op_name(node)} reads it in a PyTorch segment, "
            f"beside tensors on the GPU, {effect}. {_MOVE}"
        )
        yield Caution(LEFT_ON_THE_CPU, message, node.name, nodes.source(node), "call" if raises else None)


def _caches(lowered: Lowered, plan: Plan) -> Iterator[Caution]:
    for node in plan.ops(engine=True):
        if cache := lowered.cache_written_by(node):
            message = (
                f"The KV cache {cache} stays on the CPU, so its engine writes to a copy on the GPU. Nothing raises, "
                f"but each call's write is lost. {_MOVE}"
            )
            yield Caution(LEFT_ON_THE_CPU, message, node.name, nodes.source(node), "call")


def _mixed(lowered: Lowered, plan: Plan, inputs_on_gpu: bool) -> Iterator[tuple[Node, Node]]:
    return left_on_the_cpu(plan.ops(engine=False), steps_on_gpu(lowered, plan.ops(engine=True), inputs_on_gpu))


def _takes_one_device(node: Node) -> bool:
    return nodes.op_name(node).startswith(("aten.", "torchvision."))


def _name(weight: Node, reader: Node, lowered: Lowered) -> str:
    """Constant folding renames a weight, so the original's are looked for before the step that reads it."""
    signature = lowered.call.program.graph_signature
    targets = {spec.arg.name: spec.target for spec in signature.input_specs if spec.target}
    given_as = dict(pair for caller in nodes.walk(lowered.module) for pair in passed_by(caller))
    while weight in given_as:
        weight = given_as[weight]
    if weight.target in targets.values():
        return f"The weight {weight.target}"
    original = lowered.original_of(reader)
    sources = original.all_input_nodes if original else []
    for source in sources:
        given = [node for node in reachable([source], lambda step: step.all_input_nodes) if node.op == "placeholder"]
        if given and all(node.name in targets for node in given):
            return f"The weight {targets[given[0].name]}"
    if weight.op == "get_attr":
        return "A constant"
    if weight.op == "placeholder":
        return "A buffer"
    return f"The result of {nodes.op_name(nodes.producer(weight))}"
