"""Finding out what a toolchain can do by showing it a node, not by its version."""

from typing import Any

import torch
from torch.fx import Graph, Node

from splitcheck.toolchain.install.upstream import converter_utils, converters_for, upstream


def one_node(target: Any, shape: tuple[int, ...], dtype: torch.dtype, /, *args: Any, **kwargs: Any) -> Node:
    graph = Graph()
    source = graph.placeholder("x")
    source.meta["val"] = torch.empty(shape, dtype=dtype, device="meta")
    node = graph.call_function(target, (source, *args), kwargs)
    node.meta["val"] = target(source.meta["val"], *args, **kwargs)
    reader = graph.call_function(torch.ops.aten.clone.default, (node,))
    reader.meta["val"] = node.meta["val"]
    graph.output((reader,))
    return node


def is_taken(node: Node, **settings: Any) -> bool:
    asked = upstream("dynamo._settings").CompilationSettings(**settings)
    validated = any(entry.capability_validator(node, asked) for entry in converters_for(node.target))
    return validated and not converter_utils().makes_uint8_tensor(node)
