"""Torch-TensorRT's own ways of shipping a model, run with hollow engines. Nothing that they write is kept."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.export.pt2_archive._package import load_pt2
from torch.fx import GraphModule

from splitcheck.graph import nodes
from splitcheck.graph.dimensions import Dimension, dynamic_dimensions
from splitcheck.graph.interface import dynamic_shapes
from splitcheck.report import Binding
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.upstream import has, upstream
from splitcheck.toolchain.networks.network import why_no_networks
from splitcheck.toolchain.partitioning.lower import arg_inputs, ready_to_compile
from splitcheck.toolchain.partitioning.partition import Partitioner, Scenario
from splitcheck.toolchain.patches import host, no_gpu
from splitcheck.toolchain.patches.capture import intercepted
from splitcheck.toolchain.patches.hollow_engines import hollow_engines
from splitcheck.toolchain.patches.sizes import optimum_left_out
from splitcheck.toolchain.patches.tensorrt_10 import interpreter_on_rtx, is_weakly_typed

_NO_CACHE = {"cache_built_engines": False, "reuse_cached_engines": False}  # or a hollow engine would outlive the check


def why_not_saved_here() -> str | None:
    if not has(Hook.PYTHON_ENGINE):
        return "before 2.13, saving needs Torch-TensorRT's C++ runtime, which takes only engines that a GPU has built"
    if upstream().ENABLED_FEATURES.torch_tensorrt_runtime:
        return "the C++ runtime is loaded, and it takes only built engines. Set CUDA_VISIBLE_DEVICES to nothing"
    return why_no_networks()


class Shipper:
    def __init__(
        self, program: ExportedProgram, settings: Mapping[str, Any], partitioner: Partitioner, scenario: Scenario
    ) -> None:
        self._program, self._settings = program, {**settings, **_NO_CACHE}
        self._partitioner, self._scenario = partitioner, scenario
        self._ranges = partitioner.ranges.inputs if partitioner.ranges else []

    @contextmanager
    def saved(self, retrace: bool) -> Iterator[ExportedProgram]:
        """The program after `compile()`, `save()` and `load()`."""
        compiler = upstream("dynamo._compiler")
        with host.any_host(), hollow_engines():
            with self._compiling() as (copy, keywords), intercepted(compiler, "compile_module", _with_weights_placed):
                compiled = compiler.compile(copy, arg_inputs=arg_inputs(self._ranges), **keywords)
            file = io.BytesIO()  # so that a full disk cannot pass for a fault of the model
            args, kwargs = self._samples()
            shapes = dynamic_shapes(self._program, _as_dim) if retrace else None
            if retrace:
                _move_to_host(compiled)
            upstream().save(
                compiled, file, arg_inputs=args, kwarg_inputs=kwargs, retrace=retrace, dynamic_shapes=shapes
            )
            file.seek(0)
            loaded = load_pt2(file).exported_programs["model"]  # torch.export.load hides the cause of a failure
            loaded.module()
            yield loaded

    def bare_engine(self) -> list[Binding]:
        convert = upstream("dynamo._compiler").convert_exported_program_to_serialized_trt_engine
        args, kwargs = nodes.as_call(self._program, list(map(self._as_input, nodes.user_inputs(self._program))))
        with hollow_engines() as bindings, self._compiling() as (copy, keywords):
            convert(copy, arg_inputs=list(args), kwarg_inputs=kwargs, **keywords)
        return bindings

    @contextmanager
    def _compiling(self) -> Iterator[tuple[ExportedProgram, dict[str, Any]]]:
        with (
            self._partitioner.judging(self._scenario) as settings,
            interpreter_on_rtx(is_weakly_typed(settings)),
            optimum_left_out(),
            ready_to_compile(self._program, self._settings) as ready,
        ):
            yield ready

    def _samples(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return nodes.as_call(self._program, [_sample(nodes.value(node)) for node in nodes.user_inputs(self._program)])

    def _as_input(self, node: torch.fx.Node) -> Any:
        if not (shapes := input_shapes(self._program, node)):
            return _sample(nodes.value(node))
        return upstream().Input(**shapes, dtype=nodes.dtype(node), torch_tensor=None)


def written_by_engines(saved: ExportedProgram) -> Iterator[str]:
    """The buffers that an engine updates in place, such as a KV cache. A retraced file does not declare them."""
    held = {spec.arg.name: spec.target or "" for spec in saved.graph_signature.input_specs}
    for call in saved.graph.nodes if has(Hook.LIFTED_BUFFERS) else ():
        if call.target is torch.ops.tensorrt.execute_engine.default:
            tensors, engine = call.args[0], saved.constants[held[call.args[1].name]]
            for tensor, binding in zip(tensors, engine.in_binding_names, strict=True):
                if binding in engine.aliased_input_binding_names and held.get(tensor.name):
                    yield held[tensor.name]


def input_shapes(program: ExportedProgram, node: torch.fx.Node) -> dict[str, list[int]]:
    """The keywords of a `torch_tensorrt.Input` with the exported range. Empty for a static input."""
    dimensions, sizes = dynamic_dimensions(program), []
    for axis, size in enumerate(getattr(nodes.value(node), "shape", ())):
        found, usual = dimensions.get(f"{node.name}:{axis}"), nodes.exported_size(size) or 0
        sizes.append((max(found.lowest, 1), usual, found.highest or usual) if found else (usual,) * 3)
    shapes = dict(zip(("min_shape", "opt_shape", "max_shape"), map(list, zip(*sizes, strict=True)), strict=False))
    return shapes if any(name.startswith(f"{node.name}:") for name in dimensions) else {}


def _sample(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return torch.zeros([nodes.exported_size(size) or 0 for size in value.shape], dtype=value.dtype)
    return nodes.exported_size(value) if isinstance(value, torch.SymInt) else value


def _as_dim(dimension: Dimension) -> Any:
    return Dim.DYNAMIC(min=dimension.lowest, max=dimension.highest)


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
