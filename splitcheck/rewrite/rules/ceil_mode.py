from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Node

from splitcheck import nodes
from splitcheck.nodes import aten
from splitcheck.rewrite.rule import ROUNDING, Declined, Form, Rule

_AVERAGES = {aten.avg_pool1d.default: 1, aten.avg_pool2d.default: 2, aten.avg_pool3d.default: 3}
_MAXIMA = {aten.max_pool1d.default: 1, aten.max_pool2d.default: 2, aten.max_pool3d.default: 3}


def _offer(node: Node) -> Form | None:
    pool: Any = node.target
    rank = (_AVERAGES | _MAXIMA).get(pool)
    given = nodes.arguments(node) if rank else {}
    if not rank or not (given["ceil_mode"] or given.get("divisor_override")):
        return None
    image = given.pop("self")
    sizes_in, sizes_out = (nodes.value(each).shape[-rank:] for each in (image, node))
    if not all(isinstance(size, int) for size in sizes_in):
        raise Declined("its size is dynamic, so it is not known whether the last window overhangs")
    kernel, stride, padding, dilation = (
        (list(each) * rank)[:rank]
        for each in (
            given["kernel_size"],
            given["stride"] or given["kernel_size"],
            given["padding"],
            given.get("dilation", [1]),
        )
    )
    overhangs = [
        max((sizes_out[i] - 1) * stride[i] + dilation[i] * (kernel[i] - 1) + 1 - sizes_in[i] - 2 * padding[i], 0)
        for i in range(rank)
    ]
    pads, window = [side for each in reversed(overhangs) for side in (0, each)], (kernel, stride, padding)
    if pool in _MAXIMA:
        return Form(_pooled, (image, pool, (*window, dilation), pads, -torch.inf, None))
    ones = torch.ones(1, *sizes_in, dtype=torch.float64)
    scale = pool(ones, **given) / pool(F.pad(ones, pads), *window)  # each window's own divisor, for the kernel's size
    return Form(_pooled, (image, pool, window, pads, 0.0, None if (scale == 1).all() else scale.float()))


def _pooled(
    image: Tensor, pool: Callable[..., Tensor], window: Any, pads: list[int], fill: float, scale: Tensor | None
) -> Tensor:
    pooled = pool(F.pad(image, pads, value=fill) if any(pads) else image, *window)
    return pooled if scale is None else pooled * scale


RULE = Rule(
    "ceil-mode",
    "the same pool without ceil_mode, padded where its last window overhangs",
    "Torch-TensorRT refuses pools with `ceil_mode=True`. Where the windows fit the image, the flag changes nothing and "
    "is dropped. Otherwise the image is padded, and an average is scaled to count only the pixels that PyTorch counts. "
    "A `divisor_override` becomes such a scale too.",
    f"{ROUNDING} of a padded average",
    _offer,
)
