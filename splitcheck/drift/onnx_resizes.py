"""The Resize nodes of an ONNX file: their attributes, their sizes and the convention that those make."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from splitcheck.resize.libraries import Convention
from splitcheck.resize.weights import Axis, Filter, Mode, Sampling

COORDINATES = "coordinate_transformation_mode"
DEFAULTS = {"cubic_coeff_a": -0.75, "exclude_outside": 0, "antialias": 0, COORDINATES: "half_pixel"}
MODES: dict[str, Mode] = {"linear": "bilinear", "cubic": "bicubic"}


@dataclass(frozen=True)
class OnnxResize:
    number: int
    """Its place among the file's Resize nodes."""
    name: str
    attributes: dict[str, Any]
    sizes: tuple[int | None, ...]
    """Input height and width, then output height and width. None where the file does not fix one."""
    scales: tuple[float, ...] | None

    def fits(self, axes: tuple[Axis, Axis]) -> bool:
        ours = (axes[0].size_in, axes[1].size_in, axes[0].size_out, axes[1].size_out)
        return all(size in (None, wanted) for size, wanted in zip(self.sizes, ours, strict=True))

    def convention(self, axes: tuple[Axis, Axis], **changed: Any) -> Convention | None:
        """None for a coordinate mode that has no meaning as a plain resize."""
        given = self.attributes | changed
        scales = self.scales or tuple(axis.size_out / axis.size_in for axis in axes)
        rows, columns = (_sampling(axis, scale, given) for axis, scale in zip(axes, scales, strict=True))
        kernel = Filter(MODES[given["mode"]], given["cubic_coeff_a"], "cut" if given["exclude_outside"] else "repeat")
        return Convention(self.name, kernel, rows, columns, np.float32) if rows and columns else None


def _sampling(axis: Axis, scale: float, given: dict[str, Any]) -> Sampling | None:
    step, corners = 1 / scale, Axis(axis.size_in, axis.size_out, align_corners=True).step
    placements = {
        "half_pixel": (step, 0.0),
        "pytorch_half_pixel": (step, 0.0) if axis.size_out > 1 else (0.0, 0.5),
        "half_pixel_symmetric": (step, (axis.size_in - axis.size_out * step) / 2),
        "align_corners": (corners, (1 - corners) / 2),
        "asymmetric": (step, (1 - step) / 2),
    }
    if given[COORDINATES] not in placements:
        return None
    return Sampling(
        axis.size_in, axis.size_out, *placements[given[COORDINATES]], max(step, 1) if given["antialias"] else 1
    )


def resize_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for graph in _graphs(model) for node in graph.node if node.op_type == "Resize" and not node.domain]


def read_resizes(model: onnx.ModelProto) -> list[OnnxResize]:
    """The linear and cubic ones, in the file's order."""
    shapes: dict[str, list[int | None]] = {}
    constants: dict[str, onnx.TensorProto] = {}
    for graph in _graphs(onnx.shape_inference.infer_shapes(model, data_prop=True)):
        for value in (
            *graph.value_info,
            *(each for side in ("input", "output") for each in getattr(graph, side) if not isinstance(each, str)),
        ):
            shapes[value.name] = [dim.dim_value or None for dim in value.type.tensor_type.shape.dim]
        constants |= {tensor.name: tensor for tensor in getattr(graph, "initializer", ())}
        constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    found = []
    for number, node in enumerate(resize_nodes(model)):
        attributes = DEFAULTS | {
            each.name: each.s.decode() if each.s else onnx.helper.get_attribute_value(each)
            for each in node.attribute
            if not each.ref_attr_name
        }
        if attributes.get("mode") in MODES and len(shapes.get(node.input[0]) or "NCHW") == 4:
            sizes = [
                size for name in (node.input[0], node.output[0]) for size in (shapes.get(name) or [None, None])[-2:]
            ]
            held = constants.get(node.input[2]) if len(node.input) > 2 else None
            scales = (
                tuple(onnx.numpy_helper.to_array(held).tolist()[-2:])
                if held and list(held.dims) in ([2], [4])
                else None
            )
            found.append(OnnxResize(number, node.name or node.output[0], attributes, tuple(sizes), scales))
    return found


def _graphs(model: onnx.ModelProto) -> Iterator[Any]:
    graphs: list[Any] = [model.graph, *model.functions]
    for graph in graphs:
        yield graph
        graphs += [each.g for node in graph.node for each in node.attribute if each.HasField("g")]
