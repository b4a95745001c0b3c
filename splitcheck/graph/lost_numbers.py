"""Numbers that half precision cannot hold: the -1e9 of a mask, and the 1 - 1e-5 that keeps a value from 1.

Their loss does no harm until a whole row is masked or a value reaches the bound, which a sample seldom shows.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.flow import Flow
from splitcheck.graph.interface import held_by_input
from splitcheck.graph.operator_kinds import BOUNDED, is_product
from splitcheck.graph.typed import own_type
from splitcheck.graph.walks import reachable

_MASKS = ("attn_mask", "attn_bias")
_CLAMPS = nodes.packets("clamp clamp_ clip clip_ clamp_min clamp_min_ clamp_max clamp_max_")


def lost_numbers(flow: Flow, half: torch.dtype, sample: list[Any] | None) -> Iterator[tuple[Node, float]]:
    """Each node that brings one in, with the number: as an argument, in a buffer, or in the sample of an input."""
    program = flow.program
    weights = program.graph_signature.inputs_to_parameters
    held = held_by_input(program)
    held |= {node.name: value for node, value in zip(nodes.user_inputs(program), sample or (), strict=False)}
    for node in flow.sources:
        if own_type(node) and node not in flow.given and node.name not in weights:
            lost = (number for number in _numbers(node, held) if _is_lost(abs(number), node, half))
            if number := next(lost, None):
                yield node, number


def readers_of(holder: Node, flow: Flow) -> list[Node]:
    """The steps that may read it in float32, up to one that makes it small or multiplies by a matrix."""

    def readers(node: Node) -> list[Node]:
        hands_it_on = own_type(node) == torch.float32 and nodes.packet(node) not in BOUNDED and not is_product(node)
        return flow.readers[node] if hands_it_on else []

    return [node for node in reachable([holder], readers)[1:] if own_type(node) == torch.float32]


def masked_by_inputs(flow: Flow) -> set[Node]:
    """The attention in float32 of which an input can mask a whole row. Any other mask is as the samples show it."""
    varying = flow.after(nodes.user_inputs(flow.program))
    attention = (node for node in flow.sources if nodes.is_attention(node) and own_type(node) == torch.float32)
    return {node for node in attention if any(nodes.arguments(node).get(name) in varying for name in _MASKS)}


def _is_lost(size: float, holder: Node, half: torch.dtype) -> bool:
    becomes_one = 0 < abs(size - 1) < torch.finfo(half).eps / 2
    return torch.finfo(half).max < size < math.inf or (becomes_one and nodes.packet(holder) in _CLAMPS)


def _numbers(node: Node, held: Mapping[str, Any]) -> list[float]:
    """The extremes of an input, or those of an operator's arguments that are values, and not sizes or axes."""
    if node.op == "placeholder":
        tensor = held.get(node.name)
        if not isinstance(tensor, torch.Tensor) or tensor.is_meta or is_fake(tensor) or not tensor.numel():
            return []
        return [float(extreme) for extreme in tensor.detach().nan_to_num(0, 0, 0).aminmax()]
    if not isinstance(node.target, torch._ops.OpOverload):
        return []
    kinds = {argument.name: str(argument.type) for argument in node.target._schema.arguments}
    given = nodes.by_name(node, node.args, node.kwargs)
    return [value for name, value in given.items() if isinstance(value, int | float) and "int" not in kinds[name]]
