"""What an ONNX file fixes before it runs: its Resize nodes, the shapes of its values and its small constants."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx.external_data_helper import uses_external_data
from onnx.reference import ReferenceEvaluator

from splitcheck.graph.resize.weights import Array

_FOLDED = ("Constant", "Identity", "Cast", "Concat", "Unsqueeze", "Squeeze", "Add", "Sub", "Mul", "Div", "Reciprocal")
_LARGEST_CONSTANT = 8
_DEEPEST_CONSTANT = 8

Shape = list[int | None]


def opset(model: onnx.ModelProto) -> int:
    return next(int(opset.version) for opset in model.opset_import if opset.domain in ("", "ai.onnx"))


def resize_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [node for graph in _graphs(model) for node in graph.node if _is_resize(node)]


class Scope:
    """The values that one graph or function can see. Others may use the same names for other values."""

    def __init__(self, graph: Any, version: int, outer: "Scope | None" = None) -> None:
        self.graph = graph
        self._version = version
        self._shapes: dict[str, Shape] = dict(outer._shapes) if outer else {}
        self._sources: dict[str, Any] = dict(outer._sources) if outer else {}
        for value in (*graph.value_info, *graph.input, *graph.output):
            if not isinstance(value, str) and value.type.tensor_type.HasField("shape"):
                self._shapes[value.name] = [dim.dim_value or None for dim in value.type.tensor_type.shape.dim]
        self._sources |= {tensor.name: tensor for tensor in getattr(graph, "initializer", ())}
        self._sources |= {node.output[0]: node for node in graph.node if node.op_type in _FOLDED and not node.domain}

    def shape(self, name: str) -> Shape:
        """Taken to be an image's where the file does not say."""
        return self._shapes.get(name, [None] * 4)

    def constant(self, name: str, depth: int = 0) -> Array | None:
        """None for a value that is known only at run time."""
        source = self._sources.get(name)
        if source is None or depth > _DEEPEST_CONSTANT:
            return None
        if isinstance(source, onnx.TensorProto):
            value = None if uses_external_data(source) else onnx.numpy_helper.to_array(source)
        else:
            inputs: Any = {operand: self.constant(operand, depth + 1) for operand in dict.fromkeys(source.input)}
            is_the_callers = any(attribute.ref_attr_name for attribute in source.attribute)
            if is_the_callers or any(given is None for given in inputs.values()):
                return None
            (value,) = map(np.asarray, ReferenceEvaluator(source, opsets={"": self._version}).run(None, inputs))
        if value is not None and value.size <= _LARGEST_CONSTANT:
            return value
        return None


def resizes_in_scope(model: onnx.ModelProto) -> Iterator[tuple[onnx.NodeProto, Scope]]:
    """Each Resize node with its scope, in the order of `resize_nodes`."""
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True)
    scopes = [Scope(graph, opset(model)) for graph in (inferred.graph, *inferred.functions)]
    for scope in scopes:
        yield from ((node, scope) for node in scope.graph.node if _is_resize(node))
        scopes += [Scope(graph, opset(model), scope) for graph in _subgraphs(scope.graph)]


def _is_resize(node: onnx.NodeProto) -> bool:
    return node.op_type == "Resize" and node.domain in ("", "ai.onnx")


def _graphs(model: onnx.ModelProto) -> Iterator[Any]:
    graphs: list[Any] = [model.graph, *model.functions]
    for graph in graphs:
        yield graph
        graphs += _subgraphs(graph)


def _subgraphs(graph: Any) -> list[onnx.GraphProto]:
    return [attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")]
