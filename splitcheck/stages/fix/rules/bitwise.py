import re
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.stages.fix.rule import EXACT, Declined, Form, Rule

_KINDS = {
    packet: kind
    for kind, names in {
        "and": "bitwise_and __and__",
        "or": "bitwise_or __or__",
        "xor": "bitwise_xor __xor__",
        "not": "bitwise_not",
        "left": "bitwise_left_shift __lshift__",
        "right": "bitwise_right_shift __rshift__",
    }.items()
    for packet in nodes.packets(names)
}


def _offer(node: Node) -> Form | None:
    kind = _KINDS.get(nodes.packet(node))
    dtype = nodes.dtype(node)
    if kind is None or dtype not in (torch.uint8, torch.int32, torch.int64):
        return None
    x, other = (*node.args, 0)[:2]
    is_shift = kind in ("left", "right")
    fits = isinstance(other, int) and 0 <= other < (30 if is_shift else 2**30)
    is_of_bytes = dtype == torch.uint8 and not is_shift and not isinstance(nodes.value(other), torch.SymInt)
    if not isinstance(x, Node) or not (fits or is_of_bytes):
        raise Declined("only two bytes, or an integer and a small constant, have a short form in arithmetic")
    return Form(_as_arithmetic, (x, other, kind, dtype))


def _as_arithmetic(x: Tensor, other: Any, kind: str, dtype: torch.dtype) -> Tensor:
    """For bytes, the cast of the result back to uint8 does the wrapping."""
    wide = torch.int32 if dtype == torch.uint8 else dtype
    x = x.to(wide)
    if kind == "not":
        return -1 - x
    if kind in ("left", "right"):
        return x * (1 << other) if kind == "left" else x // (1 << other)  # type: ignore[no-any-return]
    if isinstance(other, Tensor):
        other = other.to(wide)
        shared = [_bits(x, bit, 1) * _bits(other, bit, 1) * (1 << bit) for bit in range(8)]
    else:
        if dtype == torch.uint8:
            other = other % 256
        runs = re.finditer("1+", f"{other:b}"[::-1])
        shared = [_bits(x, run.start(), len(run[0])) * (1 << run.start()) for run in runs] or [x * 0]
    both: Tensor = sum(shared[1:], shared[0])
    if kind == "and":
        return both
    either: Tensor = x + other - both
    return either if kind == "or" else either - both


def _bits(x: Tensor, lowest: int, count: int) -> Tensor:
    shifted = x // (1 << lowest) if lowest else x
    return shifted - shifted // (1 << count) * (1 << count)


RULE = Rule(
    "bitwise",
    "integer arithmetic",
    "TensorRT has bitwise operators only for booleans. The rule takes `&`, `|`, `^` and `~` on bytes, and a mask or a "
    "shift of any integer by a constant.",
    EXACT,
    _offer,
)
