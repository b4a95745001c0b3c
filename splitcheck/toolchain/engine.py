"""An engine that is not built yet."""

from collections.abc import Hashable
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from splitcheck.graph import nodes


class Engine(torch.nn.Module):
    """Takes the place of a built engine, and keeps what it would have been built from."""

    def __init__(self, module: GraphModule, inputs: Any, settings: Any, **_: Any) -> None:
        super().__init__()
        self.source = module
        self.inputs = inputs
        self.settings = settings
        self.nodes = list(module.graph.nodes)

    def set_output_tensors_as_unowned(self, enabled: bool) -> None:
        """compile_module calls this and `setup_engine` on what it has built."""

    def setup_engine(self) -> None:
        pass

    def fingerprint(self) -> Hashable:
        """Equal for engines with the same operators, shapes and weights, whatever their nodes are called."""
        position = {node: index for index, node in enumerate(self.nodes)}
        described = []
        for node in self.nodes:
            arguments = map_arg((node.args, node.kwargs), lambda source: f"%{position[source]}")
            shapes = tuple((tensor.dtype, tensor.shape) for tensor in nodes.tensors(node))
            described.append((self._what(node), repr(arguments), shapes))
        return tuple(described)

    def _what(self, node: Node) -> Hashable:
        if node.op == "placeholder":
            return "an input"
        if node.op != "get_attr":
            return node.target
        held = nodes.attribute(self.source, node)
        if isinstance(held, torch.Tensor):
            return (held.data_ptr(), held.stride())
        return id(held)
