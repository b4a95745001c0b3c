"""Building one engine: with TensorRT on a GPU, or else with TensorRT-RTX on the CPU."""

import copy
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Node

from splitcheck.core.releases import TARGETS
from splitcheck.errors import SplitcheckError, UsageError
from splitcheck.graph import nodes
from splitcheck.report import Build
from splitcheck.toolchain.blame import require_upstreams
from splitcheck.toolchain.engine import Engine
from splitcheck.toolchain.install import machine
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.upstream import (
    converter_registry,
    converter_utils,
    converters_for,
    has,
    location,
    upstream,
)
from splitcheck.toolchain.networks import complaints
from splitcheck.toolchain.patches import capture
from splitcheck.toolchain.patches.importing import LacksHere
from splitcheck.toolchain.patches.rtx import rtx_mode
from splitcheck.toolchain.patches.tensorrt_10 import interpreter_on_rtx, is_weakly_typed

_NEED_A_GPU = {"immutable_weights": True, "engine_capability": "STANDARD", "build_route": None}
"""Settings with which TensorRT-RTX builds nothing on the CPU, and their defaults."""


class Builder:
    def __init__(self, compute_capability: str | None, settings: Mapping[str, Any]) -> None:
        self._target: tuple[int, ...] | None = None
        self.notes: tuple[str, ...] = ()
        if machine.uses_standard_tensorrt(location()):
            own = ".".join(map(str, torch.cuda.get_device_capability()))
            version = getattr(machine.bindings("tensorrt"), "__version__", "")
            self.name = f"TensorRT {version} on the GPU, for compute capability {own}"
            self.notes = (f"Built by {self.name}.",)
            if compute_capability not in (None, own):
                self.notes += (
                    f"Compute capability {compute_capability} is unchecked: TensorRT builds for the GPU that it runs "
                    "on. Set CUDA_VISIBLE_DEVICES to nothing, and TensorRT-RTX builds for it on the CPU.",
                )
            return
        compute_capability = compute_capability or "{}.{}".format(*TARGETS[location().target])
        rtx = machine.bindings_for(location())
        if rtx is None:
            raise SplitcheckError(f"Nothing was built: {machine.missing_rtx(location())}.")
        known = [f"{name[2:-1]}.{name[-1]}" for name in rtx.ComputeCapability.__members__ if name.startswith("SM")]
        if compute_capability not in known:
            raise UsageError(
                f"TensorRT-RTX builds for compute capability {', '.join(known)}, and not {compute_capability}."
            )
        self._target = tuple(map(int, compute_capability.split(".")))
        self.name = f"TensorRT-RTX {rtx.__version__} on the CPU, for compute capability {compute_capability}"
        doubt = " That is evidence, not proof, that standard TensorRT builds the same engines."
        self.notes = (f"Built by {self.name}.{'' if location().is_rtx else doubt}",)
        if dropped := [name for name, usual in _NEED_A_GPU.items() if settings.get(name, usual) != usual]:
            self.notes += (f"Built without {', '.join(dropped)}. With no GPU, a build with that is unchecked.",)

    def build(self, engine: Engine) -> Build:
        if node := next(filter(is_collective, engine.nodes), None):
            return self._failure(f"unchecked: {nodes.op_name(node)} converts only inside a distributed job", node)
        if self._target is None:
            with capture.registry_settings(engine.settings):
                return self._build(engine, engine.settings)
        if node := refused_by_rtx(engine.nodes, engine.settings, self._target):
            message = f"only TensorRT-RTX refuses {nodes.op_name(node)}; standard TensorRT has a converter for it"
            return self._failure(message, node, rtx_only=True)
        with _as_rtx(engine.settings, self._target) as settings:
            return self._build(engine, settings)

    def _build(self, engine: Engine, settings: Any) -> Build:
        started = time.perf_counter()
        interpreter = None
        plan = None
        weakly_typed = is_weakly_typed(engine.settings)
        with capture.errors_logged() as said, interpreter_on_rtx(weakly_typed):
            try:
                interpreter = network_of(engine, settings)
                interpreter._construct_trt_network_def()
                interpreter._cur_node = None
                config = interpreter._populate_trt_builder_config()
                plan = interpreter.builder.build_serialized_network(interpreter.ctx.net, config)
            except Exception as error:
                if not isinstance(error, LacksHere):
                    require_upstreams(error)
                said.append(complaints.raised(error))
        if plan is not None:
            return Build(True, plan.nbytes, builder=self.name, seconds=time.perf_counter() - started)
        causes = complaints.causes(said) or ["TensorRT gave no message"]
        message = " | ".join(causes)
        node = _named_in(message, engine) or getattr(interpreter, "_cur_node", None)
        if self._target and weakly_typed and complaints.is_about_two_float_types(causes[0]):
            message = f"it mixes floating-point types; {complaints.WEAK_TYPING}"
            return replace(self._failure(message, node), unchecked=True)
        return self._failure(message[:2000], node)

    def _failure(self, message: str, node: Node | None, rtx_only: bool = False) -> Build:
        failure = Build(False, error=message, builder=self.name, rtx_only=rtx_only)
        if node is None:
            return failure
        return replace(failure, node=node.name, source=nodes.source(node))


def network_of(engine: Engine, settings: Any) -> Any:
    """Torch-TensorRT's interpreter for the engine. Its `run` is no use here: it loads what it builds, on a GPU."""
    conversion = upstream("dynamo.conversion._conversion")
    dtypes = conversion.infer_module_output_dtypes(engine.source, truncate_double=settings.truncate_double)
    return conversion.TRTInterpreter(engine.source, engine.inputs, output_dtypes=dtypes, compilation_settings=settings)


@contextmanager
def _as_rtx(standard_settings: Any, target: tuple[int, ...]) -> Iterator[Any]:
    settings = copy.copy(standard_settings)
    vars(settings).update(_NEED_A_GPU, target_compute_capabilities=[target])
    settings.engine_capability = upstream().EngineCapability[settings.engine_capability]
    with rtx_mode(), capture.registry_settings(settings):
        yield settings


def refused_by_rtx(graph: list[Node], standard_settings: Any, target: tuple[int, ...] = TARGETS["rtx"]) -> Node | None:
    """The first operator that TensorRT-RTX's rules keep out of an engine."""
    checks = upstream("dynamo.partitioning._global_partitioner").TorchTensorRTOperatorSupport
    with _as_rtx(standard_settings, target) as settings:
        for node in filter(nodes.is_operator, graph):
            lacks_type = has(Hook.TURING_CHECK) and checks._has_bf16_on_turing(node, settings)
            lacks_layer = node.target is nodes.aten.nonzero.default  # older releases have no validator for it
            if lacks_type or lacks_layer or node not in converter_registry().DYNAMO_CONVERTERS:
                return node
    return None


def is_collective(node: Node) -> bool:
    """Whether the node is an NCCL collective. With no process group, its converter would assume one rank."""
    return has(Hook.COLLECTIVES) and any(entry.requires_native_multidevice for entry in converters_for(node.target))


def _named_in(message: str, engine: Engine) -> Node | None:
    """TensorRT's messages name layers, and each layer's name starts with its node's."""
    named: dict[str, Node] = {
        converter_utils().get_node_name(node): node for node in engine.nodes if nodes.is_operator(node)
    }
    found = [name for name in named if f"[{name}" in message]
    if not found:
        return None
    return named[max(found, key=len)]
