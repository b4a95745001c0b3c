from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.stages.fix.formulas import sampling
from splitcheck.stages.fix.rule import Rule


def _deformed(
    features: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor,
    bias: Tensor,
    stride_y: int,
    stride_x: int,
    padding_y: int,
    padding_x: int,
    dilation_y: int,
    dilation_x: int,
    groups: int,
    offset_groups: int,
    has_mask: bool,
) -> Tensor:
    """One row of the kernel at a time, which bounds the memory: sample its taps, and weigh them in a convolution."""
    batch, channels = features.shape[:2]
    kernel_rows, kernel_columns = weight.shape[2:]
    rows, columns = offset.shape[2:]
    by_group = features.unflatten(1, (offset_groups, channels // offset_groups)).flatten(0, 1).float()
    offsets = offset.unflatten(1, (offset_groups, kernel_rows, kernel_columns, 2)).flatten(0, 1).float()
    taps = torch.arange(kernel_columns, dtype=torch.float32)[:, None, None] * dilation_x
    top = torch.arange(rows, dtype=torch.float32)[:, None] * stride_y - padding_y
    left = torch.arange(columns, dtype=torch.float32) * stride_x - padding_x + taps
    result = bias[:, None, None]
    for row in range(kernel_rows):
        y = offsets[:, row, :, 0] + (top + row * dilation_y)
        x = offsets[:, row, :, 1] + left
        sampled = sampling.bilinear(by_group, y.flatten(1, 2), x.flatten(1, 2)).to(features.dtype)
        if has_mask:
            strengths = mask.unflatten(1, (offset_groups, kernel_rows, kernel_columns))[:, :, row]
            sampled = sampled * strengths.flatten(0, 1).flatten(1, 2).unsqueeze(1)
        unfolded = sampled.reshape(batch, channels * kernel_columns, rows, columns)
        result = result + F.conv2d(unfolded, weight[:, :, row].flatten(1)[:, :, None, None], groups=groups)
    return result


def _finite_offsets(node: Node, values: dict[Node, Any]) -> dict[Node, Any]:
    """torchvision's kernel reads outside its input at a position that is not a number."""
    offset = nodes.arguments(node)["offset"]
    return {offset: values[offset].nan_to_num(0, 0, 0) * 3}


RULE = Rule(
    "deform-conv",
    "bilinear sampling and a convolution for each row of the kernel",
    "torchvision's `deform_conv2d` has no converter. The fixed file no longer needs torchvision for it.",
    sampling.COST,
    lambda node: sampling.form(node, _deformed),
    sampling.Sampled,
    operators=["torchvision.deform_conv2d"],
    valid_inputs=_finite_offsets,
    speed_cost="several kernels in place of one",
)
