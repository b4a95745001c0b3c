"""One resize of the model, with the pictures that it is tried on."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch.fx import Node

from splitcheck import nodes
from splitcheck.report import FLOAT32_WEIGHTS, FLOAT64_WEIGHTS, Comparison
from splitcheck.resize import libraries, spread
from splitcheck.resize.libraries import Convention
from splitcheck.resize.weights import Array, Axis, cuda_taps, resample

Method = Callable[[Array], Array]
_OPERATORS = {
    ("bilinear", False): nodes.aten.upsample_bilinear2d.default,
    ("bicubic", False): nodes.aten.upsample_bicubic2d.default,
    ("bilinear", True): nodes.aten._upsample_bilinear2d_aa.default,
    ("bicubic", True): nodes.aten._upsample_bicubic2d_aa.default,
}


class Subject:
    def __init__(self, call: nodes.ResizeCall, axes: tuple[Axis, Axis], pictures: Array) -> None:
        self.call, self.axes, self._pictures = call, axes, pictures
        self.convention = libraries.pytorch(axes, call.mode, call.antialias)
        self.methods: dict[str, Method] = {}
        self.against: dict[str, Comparison] = {}
        size, scales = [axis.size_out for axis in axes], [axis.scale for axis in axes]
        resize = _OPERATORS[call.mode, call.antialias]
        self._eager = resize(torch.from_numpy(pictures)[None], size, axes[0].align_corners, *scales)[0].numpy()

        self._add(FLOAT64_WEIGHTS, self.convention.apply)
        if call.antialias:
            self._add(FLOAT32_WEIGHTS, lambda image: resample(image, *(cuda_taps(axis, call.mode) for axis in axes)))
        else:
            self._add(FLOAT32_WEIGHTS, replace(self.convention, precision=np.float32).apply)
        for name, ways in libraries.libraries(axes, call.mode).items():
            self.methods[name] = ways[0].apply
            self.against[name] = replace(
                self.compare(ways[0]), match=tuple(libraries.matching_calls(self.convention, ways, axes))
            )

    def compare(self, other: Convention) -> Comparison:
        figures = spread.compare(self._eager, other.apply(self._pictures), self.convention, other)
        return replace(figures, causes=libraries.causes(self.convention, other))

    def _add(self, name: str, method: Method) -> None:
        self.methods[name] = method
        self.against[name] = spread.compare(self._eager, method(self._pictures), self.convention)


Subjects = dict[Node, Subject]
