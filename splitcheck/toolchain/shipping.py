"""Torch-TensorRT's own ways of shipping a model, run with hollow engines. Nothing that they write is kept."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.pt2_archive._package import load_pt2
from torch.fx import GraphModule

from splitcheck.graph import nodes
from splitcheck.report import Binding
from splitcheck.toolchain.call.code import evaluate
from splitcheck.toolchain.call.compile_call import CompileCall
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.upstream import has, upstream
from splitcheck.toolchain.networks.network import why_no_networks
from splitcheck.toolchain.partitioning.lower import ready_to_compile
from splitcheck.toolchain.partitioning.partition import Partitioner, Scenario
from splitcheck.toolchain.patches import host, no_gpu
from splitcheck.toolchain.patches.capture import intercepted
from splitcheck.toolchain.patches.hollow_engines import hollow_engines
from splitcheck.toolchain.patches.sizes import optimum_left_out
from splitcheck.toolchain.patches.tensorrt_10 import interpreter_on_rtx, is_weakly_typed


def why_not_saved_here() -> str | None:
    if not has(Hook.PYTHON_ENGINE):
        return "before 2.13, saving needs Torch-TensorRT's C++ runtime, which takes only engines that a GPU has built"
    if upstream().ENABLED_FEATURES.torch_tensorrt_runtime:
        return "the C++ runtime is loaded, and it takes only built engines. Set CUDA_VISIBLE_DEVICES to nothing"
    return why_no_networks()


class Shipper:
    def __init__(self, call: CompileCall, partitioner: Partitioner, scenario: Scenario) -> None:
        self._call = call
        self._partitioner = partitioner
        self._scenario = scenario

    @contextmanager
    def saved(self, retrace: bool) -> Iterator[ExportedProgram]:
        """The program after `compile()`, `save()` and `load()`."""
        compiler = upstream("dynamo._compiler")
        with host.any_host(), hollow_engines():
            with self._compiling() as (call, program), intercepted(compiler, "compile_module", _with_weights_placed):
                compiled = evaluate(call.compile(), {"program": program})
            if retrace:
                _move_to_host(compiled)
            file = io.BytesIO()  # so that a full disk cannot pass for a fault of the model
            evaluate(call.save(file, retrace), {"compiled": compiled})
            file.seek(0)
            loaded = load_pt2(file).exported_programs["model"]  # torch.export.load hides the cause of a failure
            loaded.module()
            yield loaded

    def bare_engine(self) -> list[Binding]:
        with hollow_engines() as bindings, self._compiling() as (call, program):
            evaluate(call.bare_engine(), {"program": program})
        return bindings

    @contextmanager
    def _compiling(self) -> Iterator[tuple[CompileCall, ExportedProgram]]:
        with (
            self._partitioner.judging(self._scenario) as settings,
            interpreter_on_rtx(is_weakly_typed(settings)),
            optimum_left_out(),
            ready_to_compile(self._call) as ready,
        ):
            yield ready


def written_by_engines(saved: ExportedProgram) -> Iterator[str]:
    """The buffers that an engine updates in place, such as a KV cache. A retraced file does not declare them."""
    held = {spec.arg.name: spec.target or "" for spec in saved.graph_signature.input_specs}
    if not has(Hook.LIFTED_BUFFERS):
        return
    for call in saved.graph.nodes:
        if call.target is torch.ops.tensorrt.execute_engine.default:
            tensors = call.args[0]
            engine = saved.constants[held[call.args[1].name]]
            for tensor, binding in zip(tensors, engine.in_binding_names, strict=True):
                if binding in engine.aliased_input_binding_names and held.get(tensor.name):
                    yield held[tensor.name]


def _with_weights_placed(compile_module: Any, module: GraphModule, *args: Any, **kwargs: Any) -> Any:
    with no_gpu.host_weights_as_recorded(module):
        return compile_module(module, *args, **kwargs)


def _move_to_host(compiled: torch.nn.Module) -> None:
    """Tracing again runs on the weights, which are on the host whatever device the graph names."""
    for module in compiled.modules():
        if isinstance(module, GraphModule):
            for node in module.graph.nodes:
                node.args, node.kwargs = nodes.filled(node, {source: source for source in node.all_input_nodes})
            module.recompile()
