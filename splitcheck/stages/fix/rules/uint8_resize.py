from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import Call
from splitcheck.graph.resize.weights import Axis
from splitcheck.stages.fix.rule import Declined, Expected, Form, Rule, error_within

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
    def __init__(self, call: Call) -> None:
        super().__init__(call)
        resize = nodes.resize_call(call.node)
        assert resize
        self._levels = _LEVELS[resize.mode]

    def error(self, index: int, actual: Tensor) -> float:
        return error_within(self._levels, self.result, actual, "PyTorch's integer kernel")


RULE = Rule(
    "uint8-resize",
    "a cast to float, the resize and a rounding",
    "On the CPU, torchvision resizes uint8 with an integer kernel that TensorRT lacks. On a GPU it casts to float, "
    "resizes and rounds, and so does the rewrite. `splitcheck drift` counts the pixels that change.",
    "some pixels change by one level, or by two in a bicubic resize",
    _offer,
    _WithinALevel,
    needs_allow=True,
)
