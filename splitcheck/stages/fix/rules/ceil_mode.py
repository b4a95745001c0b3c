from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from splitcheck.graph import nodes
from splitcheck.graph.nodes import aten
from splitcheck.stages.fix.rule import ROUNDING, Declined, Form, Rule

_AVERAGES = {aten.avg_pool1d.default: 1, aten.avg_pool2d.default: 2, aten.avg_pool3d.default: 3}
_MAXIMA = {aten.max_pool1d.default: 1, aten.max_pool2d.default: 2, aten.max_pool3d.default: 3}


def _offer(node: Node) -> Form | None:
    pool: Any = node.target
    rank = (_AVERAGES | _MAXIMA)[pool]
    given = nodes.arguments(node)
    if not (given["ceil_mode"] or given.get("divisor_override")):
        return None
    image = given.pop("self")
    sizes_in = nodes.value(image).shape[-rank:]
    sizes_out = nodes.value(node).shape[-rank:]
    kernel = _for_each_axis(given["kernel_size"], rank)
    stride = _for_each_axis(given["stride"] or kernel, rank)
    padding = _for_each_axis(given["padding"], rank)
    dilation = _for_each_axis(given.get("dilation", [1]), rank)
    overhangs = [
        _overhang(sizes_in[i] + 2 * padding[i], sizes_out[i], dilation[i] * (kernel[i] - 1) + 1, stride[i])
        for i in range(rank)
    ]
    if not any(overhangs) and not given.get("divisor_override"):
        return Form(lambda x: pool(x, **given | {"ceil_mode": False}), (image,))
    pads = [side for overhang in reversed(overhangs) for side in (0, overhang)]
    window = (kernel, stride, padding)
    if pool in _MAXIMA:
        return Form(_pooled, (image, pool, (*window, dilation), pads, -torch.inf, None))
    if not all(isinstance(size, int) for size in sizes_in):
        raise Declined("its size is dynamic, so the divisor of its last window is no constant")
    ones = torch.ones(1, *sizes_in, dtype=torch.float64)
    scale = pool(ones, **given) / pool(F.pad(ones, pads), *window)  # each window's own divisor, for the kernel's size
    scale = scale.to(torch.promote_types(nodes.value(node).dtype, torch.float32))
    return Form(_pooled, (image, pool, window, pads, 0.0, None if (scale == 1).all() else scale))


def _for_each_axis(argument: Sequence[int], rank: int) -> list[int]:
    """One value stands for all axes."""
    return (list(argument) * rank)[:rank]


def _overhang(padded: Any, windows: Any, reach: int, stride: int) -> int:
    """How far the last window reaches past the padded edge. For a dynamic size, the most that it can."""
    overhang = (windows - 1) * stride + reach - padded
    if isinstance(overhang, int):
        return max(overhang, 0)
    if statically_known_true(overhang <= 0):
        return 0
    return stride - 1


def _pooled(
    image: Tensor, pool: Callable[..., Tensor], window: Any, pads: list[int], fill: float, scale: Tensor | None
) -> Tensor:
    pooled = pool(F.pad(image, pads, value=fill) if any(pads) else image, *window)
    return pooled if scale is None else pooled * scale


RULE = Rule(
    "ceil-mode",
    "the same pool without ceil_mode, padded where its last window overhangs",
    "Torch-TensorRT refuses pools with `ceil_mode=True`. The rule takes a `divisor_override` too.",
    f"{ROUNDING} of a padded average",
    _offer,
    operators=[str(pool) for pool in _AVERAGES | _MAXIMA],
)
