"""Warnings about nodes that do run in an engine."""

from collections.abc import Iterator

import torch
from torch.fx import Node

from splitcheck.graph import nodes, policy_rules
from splitcheck.graph.operator_kinds import ROUNDINGS, is_cast, is_move, is_pointwise
from splitcheck.graph.quantisers import is_modelopts
from splitcheck.graph.walks import reachable
from splitcheck.report import Caution, human_text
from splitcheck.stages.diagnose.crossings import received
from splitcheck.stages.diagnose.left_behind import weights_left_behind
from splitcheck.stages.diagnose.range_cautions import range_cautions
from splitcheck.stages.diagnose.underflow import as_caution, underflows
from splitcheck.toolchain.partitioning.partition import Partitioner, Plan


def cautions(partitioner: Partitioner, plan: Plan) -> Iterator[Caution]:
    for node in partitioner.lowered.taken_as_causal:
        yield Caution(
            "mask-taken-as-causal",
            "Lowering drops this attention mask and sets is_causal=True, with no proof that the mask is causal. Any "
            'other mask, such as one for padding, then gives wrong values. attn_bias_is_causal="proven" keeps it.',
            node.name,
            nodes.source(node),
        )
    yield from range_cautions(partitioner, plan)
    yield from weights_left_behind(partitioner.lowered, plan)
    yield from _rounded_resizes(plan)
    yield from _crossing_weights(plan)
    yield from map(as_caution, underflows(partitioner.lowered))


def _crossing_weights(plan: Plan) -> Iterator[Caution]:
    """Lowering folds no quantiser, and the partitioner runs each step as early as it can."""
    crossing = dict.fromkeys(node for values in received(plan) for node in values)
    weights = [node for node in crossing if is_modelopts(node) and node.all_input_nodes[0].op == "get_attr"]
    if weights:
        size = human_text.size(sum(tensor.bytes or 0 for tensor in nodes.tensors(*weights)))
        yield Caution(
            "quantised-weights-cross",
            f"An earlier segment quantises {size} of weights, and hands them over as floats on every call. The engine "
            "that reads them then has no constant weights to run in 8 bits. Remove the cuts ahead of those layers.",
            weights[0].name,
            nodes.source(weights[0]),
        )


def _rounded_resizes(plan: Plan) -> Iterator[Caution]:
    for node in plan.ops(engine=True):
        if node.target in policy_rules.RESIZES and (rounding := _rounding_after(node)):
            where = f" at {source}" if (source := nodes.source(rounding)) else ""
            yield Caution(
                "resize-feeds-rounding",
                f"The fused resize is rounded to whole levels{where}, where an error of a few thousandths can move "
                "a pixel by one level. `splitcheck drift` counts such pixels.",
                node.name,
                nodes.source(node),
            )


def _rounding_after(resize: Node) -> Node | None:
    """The first rounding or cast to an integer that the pixels reach through elementwise steps and moves."""

    def readers(node: Node) -> list[Node]:
        keeps_pixels = (
            is_move(node) or is_cast(node) or is_pointwise(node) or nodes.packet(node) is nodes.aten.constant_pad_nd
        )
        return list(node.users) if keeps_pixels else []

    return next(filter(_rounds, reachable(resize.users, readers)), None)


def _rounds(node: Node) -> bool:
    makes_bytes = node.target is policy_rules.CAST and nodes.dtype(node) == torch.uint8
    return makes_bytes or nodes.packet(node) in ROUNDINGS
