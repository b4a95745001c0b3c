"""Running the converters on an engine: its TensorRT network is defined, and not built."""

import functools
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import is_seeded
from splitcheck.toolchain.blame import Refused, require_upstreams
from splitcheck.toolchain.engine import Engine
from splitcheck.toolchain.install import machine
from splitcheck.toolchain.install.upstream import location, upstream
from splitcheck.toolchain.networks import complaints
from splitcheck.toolchain.networks.builder import is_collective, network_of, refused_by_rtx
from splitcheck.toolchain.networks.layers import LayerReader
from splitcheck.toolchain.networks.simulation.evaluate import Evaluator
from splitcheck.toolchain.networks.simulation.layer import HELD_AS, Layer
from splitcheck.toolchain.patches.capture import errors_logged, intercepted, watching
from splitcheck.toolchain.patches.tensorrt_10 import interpreter_on_rtx, is_weakly_typed

_HELD_AS = {torch.uint8: torch.int32, torch.float64: torch.float32}
_UNKNOWN = object()
FROZEN = "this release draws the random numbers once, and freezes them"


def bindings_name() -> str:
    """What defines networks here, unless `why_no_networks` has an answer."""
    if machine.uses_standard_tensorrt(location()):
        title = "TensorRT"
    else:
        title = "TensorRT-RTX"
    return f"{title} {getattr(machine.bindings_for(location()), '__version__', '')}"


def why_no_networks() -> str | None:
    if machine.bindings_for(location()):
        return None
    return machine.missing_rtx(location())


@dataclass(frozen=True)
class Converted:
    result: Any
    """A wire, a constant, or several of those."""
    layers: list[Layer]
    """Those that the node's converter added."""


class Network:
    """One engine's network. A node that fails gets a new input as its result, so that later nodes convert too."""

    def __init__(self, engine: Engine) -> None:
        self.failed: dict[Node, str] = {}
        self.unchecked: dict[Node, str] = {}
        self.frozen: set[Node] = set()
        """The random numbers that the converter drew itself, so that the engine holds them as a constant."""
        self._stood_in: set[Node] = set()
        self._settings = engine.settings
        self._results: dict[Node, tuple[Any, int]] = {}  # with the number of layers that there were by then
        self.is_weakly_typed = is_weakly_typed(engine.settings)
        with interpreter_on_rtx(self.is_weakly_typed):
            self._interpreter = network_of(engine, engine.settings)
            with intercepted(self._interpreter, "run_node", self._record):
                self._interpreter._construct_trt_network_def()

    @functools.cached_property
    def converted(self) -> dict[Node, Converted]:
        """Each node in order, with what it became. Valid while this network lives."""
        reader = LayerReader()
        network = self._interpreter.ctx.net
        found = {}
        start = 0
        for node, (result, stop) in self._results.items():
            layers = []
            if node not in self._stood_in:  # the layers of those have no shapes
                layers = [reader.layer(network.get_layer(index)) for index in range(start, stop)]
            found[node] = Converted(tree_map_only(sys.modules["tensorrt"].ITensor, reader.wire, result), layers)
            start = stop
        return found

    def simulate(self, *inputs: Any, held_as: Mapping[str, torch.dtype] = HELD_AS) -> list[torch.Tensor]:
        """The engine's outputs, from its layers alone."""
        converted = self.converted
        wires = [made.result for node, made in converted.items() if node.op == "placeholder"]
        known = {wire: wire.holding(value, held_as) for wire, value in zip(wires, inputs, strict=True)}
        evaluator = Evaluator((layer for made in converted.values() for layer in made.layers), held_as)
        return [evaluator.value(wire, known) for wire in next(reversed(converted.values())).result]

    def _record(self, run_node: Callable[[Node], Any], node: Node) -> Any:
        result = self._convert(run_node, node)
        if is_seeded(node) and isinstance(result, np.ndarray) and not any(map(nodes.dtype, node.all_input_nodes)):
            self.frozen.add(node)
        self._results[node] = result, self._interpreter.ctx.net.num_layers
        return result

    def _convert(self, run_node: Callable[[Node], Any], node: Node) -> Any:
        if any(self._interpreter.env.get(source) is _UNKNOWN for source in node.all_input_nodes):
            why = "it reads a value from a node that was not converted"
        elif is_collective(node):
            why = "it converts only inside a distributed job"
        else:
            with errors_logged() as said, watching(sys.modules["tensorrt"], "get_plugin_registry") as plugin_lookups:
                try:
                    return _valid(run_node(node))
                except Exception as error:
                    if not plugin_lookups:  # the stand-in for a plugin raises on purpose
                        require_upstreams(error)
                    message = complaints.plain(said, error)
            why = self._excuse(node, message, bool(plugin_lookups))
            if frozen := [source for source in node.all_input_nodes if source in self.frozen]:
                self.failed |= dict.fromkeys(frozen, f"{FROZEN} into a constant that {nodes.op_name(node)} refuses")
            elif not why:
                self.failed[node] = message
        if why:
            self.unchecked[node] = why
        self._stood_in.add(node)
        return self._stand_in(node)

    def _excuse(self, node: Node, message: str, wants_plugin: bool) -> str:
        """Why a failure here says nothing about a GPU host with standard TensorRT. Empty where it does."""
        if wants_plugin and not upstream().ENABLED_FEATURES.torch_tensorrt_runtime:
            return "it needs a plugin that is not loaded here"
        if machine.uses_standard_tensorrt(location()):
            return ""
        if not location().is_rtx and refused_by_rtx(nodes.with_inside(node), self._settings):
            return "TensorRT-RTX, which stands in for standard TensorRT here, lacks it"
        if self.is_weakly_typed and complaints.is_about_two_float_types(message):
            return f"it mixes floating-point types; {complaints.WEAK_TYPING}"
        if re.search("NVIDIA driver|CUDA GPU|with CUDA", message):
            return "its converter needs a GPU"
        return ""

    def _stand_in(self, node: Node) -> Any:
        def new_input(value: torch.Tensor) -> Any:
            network = self._interpreter.ctx.net
            dtype = upstream().dtype._from(_HELD_AS.get(value.dtype, value.dtype))
            shape = [size if isinstance(size, int) else -1 for size in value.shape]
            name = f"stand_in_{network.num_inputs}"
            kind = dtype.to(sys.modules["tensorrt"].DataType)
            return network.add_identity(network.add_input(name, kind, shape)).get_output(0)  # no input may be an output

        recorded = nodes.value(node)
        if all(map(_can_be_an_input, tree_leaves(recorded))):
            return tree_map(new_input, recorded)
        return _UNKNOWN


def _can_be_an_input(value: Any) -> bool:
    if not isinstance(value, torch.Tensor) or value.ndim > sys.modules["tensorrt"].Dims.MAX_DIMS:
        return False
    return upstream().dtype.try_from(value.dtype) is not None


def _valid(result: Any) -> Any:
    """TensorRT checks a layer only when the shape of its output is asked for. A refused one has none."""
    for leaf in tree_leaves(result):
        if isinstance(leaf, sys.modules["tensorrt"].ITensor):
            try:
                len(leaf.shape)
            except (RuntimeError, ValueError) as error:
                raise Refused("TensorRT refuses one of its layers") from error
    return result
