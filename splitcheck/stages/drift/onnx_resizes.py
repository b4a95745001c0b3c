"""The Resize nodes of an ONNX file: their attributes, their sizes and the convention that those make."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from splitcheck.graph.resize.libraries import Convention
from splitcheck.graph.resize.weights import Axis, Filter, Mode, Sampling
from splitcheck.stages.drift.onnx_graph import Scope, opset, resizes_in_scope

COORDINATES = "coordinate_transformation_mode"
COORDINATES_OPSET = 11
"""Before it, a Resize had only scales, and asymmetric coordinates."""
DEFAULTS = {"cubic_coeff_a": -0.75, "exclude_outside": 0, "antialias": 0, COORDINATES: "half_pixel"}
MODES: dict[str, Mode] = {"linear": "bilinear", "cubic": "bicubic"}
_ASPECT = "keep_aspect_ratio_policy"
_OPERANDS = ("image", "region", "scales", "sizes")
_OLD_OPERANDS = ("image", "scales")


@dataclass(frozen=True)
class OnnxResize:
    number: int
    """Its place among the file's Resize nodes."""
    name: str
    attributes: dict[str, Any]
    sizes: tuple[int | None, ...]
    """Input height and width, then output height and width. None where the file does not fix one."""
    scales: tuple[float, float] | None = None
    """Of height and width, where they are not just the ratios of the sizes."""
    unread: str | None = None
    """Why the node's arithmetic cannot be told from the file."""

    def fits(self, axes: tuple[Axis, Axis]) -> bool:
        ours = (axes[0].size_in, axes[1].size_in, axes[0].size_out, axes[1].size_out)
        sizes = list(self.sizes)
        for index, scale in enumerate(self.scales or ()):
            sizes[index + 2] = sizes[index + 2] or int(np.float32(scale) * np.float32(ours[index]))
        return all(size in (None, wanted) for size, wanted in zip(sizes, ours, strict=True))

    def convention(self, axes: tuple[Axis, Axis], **changed: Any) -> Convention | None:
        """None for a node that is unread, or whose coordinate mode has no meaning as a plain resize."""
        if self.unread:
            return None
        given = self.attributes | changed
        scales = self.scales or tuple(axis.size_out / axis.size_in for axis in axes)
        rows, columns = (_sampling(axis, scale, given) for axis, scale in zip(axes, scales, strict=True))
        kernel = Filter(MODES[given["mode"]], given["cubic_coeff_a"], "cut" if given["exclude_outside"] else "repeat")
        if rows and columns:
            return Convention(self.name, kernel, rows, columns, np.float32)
        return None


def _sampling(axis: Axis, scale: float, given: dict[str, Any]) -> Sampling | None:
    step = 1 / scale
    corners = Axis(axis.size_in, axis.size_out, align_corners=True).step
    placements = {
        "half_pixel": (step, 0.0),
        "pytorch_half_pixel": (step, 0.0) if axis.size_out > 1 else (0.0, 0.5),
        "half_pixel_symmetric": (step, (axis.size_in - axis.size_out * step) / 2),
        "align_corners": (corners, (1 - corners) / 2),
        "asymmetric": (step, (1 - step) / 2),
    }
    if given[COORDINATES] not in placements:
        return None
    stretch = max(step, 1) if given["antialias"] else 1
    return Sampling(axis.size_in, axis.size_out, *placements[given[COORDINATES]], stretch)


def read_resizes(model: onnx.ModelProto) -> list[OnnxResize]:
    """The linear and cubic ones, in the file's order."""
    found = []
    is_old = opset(model) < COORDINATES_OPSET
    for number, (node, scope) in enumerate(resizes_in_scope(model)):
        name = node.name or node.output[0]
        shape = scope.shape(node.input[0])
        if len(shape) != 4:
            continue
        sizes = (*shape[2:], *scope.shape(node.output[0])[2:])
        if any(attribute.ref_attr_name for attribute in node.attribute):
            found.append(OnnxResize(number, name, {}, sizes, unread="its attributes come from a function's caller"))
            continue
        attributes = DEFAULTS | ({COORDINATES: "asymmetric"} if is_old else {})
        for given in node.attribute:
            attributes[given.name] = given.s.decode() if given.s else onnx.helper.get_attribute_value(given)
        if attributes.get("mode") in MODES:
            operands = dict(zip(_OLD_OPERANDS if is_old else _OPERANDS, node.input, strict=False))
            target = operands.get("sizes")
            resize = OnnxResize(number, name, attributes, sizes)
            if target and getattr(scope.constant(target), "size", None) != 0:  # an empty tensor stands for none
                resize = _with_sizes(resize, scope, target, shape)
            else:
                resize = _with_scales(resize, scope, operands.get("scales", ""))
            found.append(resize)
    return found


def _by_axis(resize: OnnxResize, values: Any) -> dict[int, Any]:
    axes = [axis % 4 for axis in resize.attributes.get("axes", range(4))]
    return dict(zip(axes, values.tolist(), strict=True))


def _with_scales(resize: OnnxResize, scope: Scope, name: str) -> OnnxResize:
    if (values := scope.constant(name)) is None:
        return replace(resize, unread="its scales are computed at run time")
    batch, channels, height, width = (_by_axis(resize, values).get(axis, 1.0) for axis in range(4))
    if (batch, channels) != (1, 1):
        return replace(resize, unread="it resizes the batch or the channels")
    return replace(resize, scales=(height, width))


def _with_sizes(resize: OnnxResize, scope: Scope, name: str, shape: list[int | None]) -> OnnxResize:
    values = scope.constant(name)
    policy = resize.attributes.get(_ASPECT, "stretch")
    wanted = {} if values is None else _by_axis(resize, values)
    if policy == "stretch":
        if any(shape[axis] not in (None, wanted.get(axis, shape[axis])) for axis in (0, 1)):
            return replace(resize, unread="it resizes the batch or the channels")
        return replace(resize, sizes=(*shape[2:], wanted.get(2, resize.sizes[2]), wanted.get(3, resize.sizes[3])))
    ratios = [size / known for axis, size in wanted.items() if (known := shape[axis])]
    if not ratios or len(ratios) < len(wanted) or not set(wanted) <= {2, 3}:
        return replace(resize, unread=f"it has {_ASPECT}={policy}, on other than a fixed height and width")
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    height, width = (scale if axis in wanted else 1.0 for axis in (2, 3))
    out = [size and math.floor(size * scale + 0.5) for size, scale in zip(shape[2:], (height, width), strict=True)]
    return replace(resize, sizes=(*shape[2:], *out), scales=(height, width))
