from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.resize.weights import Axis
from splitcheck.stages.fix.rule import Declined, Expected, Form, Rule, require_within

_LEVELS = {"bilinear": 1, "bicubic": 2}


def _offer(node: Node) -> Form | None:
    call = nodes.resize_call(node)
    if call is None or nodes.dtype(node) != torch.uint8:
        return None
    if not call.static or not call.axes:
        raise Declined("its size is dynamic, so its weights are not constants")
    rows, columns = call.axes
    passes = [(rows, columns)]
    if call.mode == "bicubic":  # it overshoots, and the integer kernel clamps between its two passes
        passes = [(Axis(rows.size_in, rows.size_in), columns), (rows, Axis(columns.size_out, columns.size_out))]
    return Form(_in_float, (node.args[0], nodes.packet(node).default, passes, rows.align_corners))


def _in_float(image: Tensor, resize: Any, passes: list[tuple[Axis, Axis]], align_corners: bool) -> Tensor:
    image = image.float()
    for rows, columns in passes:
        image = resize(image, [rows.size_out, columns.size_out], align_corners, rows.scale, columns.scale).clamp(0, 255)
    return image.round().to(torch.uint8)


class _WithinALevel(Expected):
    def require(self, index: int, actual: Tensor) -> None:
        mode, _ = nodes.RESIZE_KINDS[nodes.packet(self.call.node)]
        require_within(_LEVELS[mode], self.result, actual, "PyTorch's integer kernel")


RULE = Rule(
    "uint8-resize",
    "a cast to float, the resize and a rounding",
    "On the CPU, torchvision resizes uint8 with an integer kernel that TensorRT lacks. The rewrite does as "
    "torchvision does on a GPU. `splitcheck drift` counts the pixels that change.",
    "some pixels change by one level, or by two in a bicubic resize",
    _offer,
    _WithinALevel,
    needs_allow=True,
)
