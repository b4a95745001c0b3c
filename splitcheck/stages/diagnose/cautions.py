"""Warnings about nodes that do run in an engine."""

from collections.abc import Iterator

import torch
from torch.fx import Node

from splitcheck.graph import nodes, policy_rules
from splitcheck.report import Caution
from splitcheck.stages.diagnose.range_cautions import range_cautions
from splitcheck.toolchain.partitioning.partition import Partitioner, Plan

_ROUNDINGS = nodes.packets("round floor ceil trunc")
_KEEP_PIXELS = nodes.packets(
    "cat permute reshape _reshape_copy view slice select squeeze unsqueeze expand flip _to_copy constant_pad_nd"
)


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
    yield from _rounded_resizes(plan)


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
    queue, seen = list(resize.users), set(resize.users)
    for node in queue:
        makes_bytes = node.target is policy_rules.CAST and nodes.dtype(node) == torch.uint8
        if makes_bytes or nodes.packet(node) in _ROUNDINGS:
            return node
        if nodes.packet(node) in _KEEP_PIXELS or torch.Tag.pointwise in getattr(node.target, "tags", ()):
            queue += [user for user in node.users if user not in seen]
            seen.update(node.users)
    return None
