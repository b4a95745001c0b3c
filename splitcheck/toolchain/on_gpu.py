"""The only code that needs a GPU: compiling through the public API, and CUDA's clocks and counters."""

import functools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, Literal

import torch
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export.passes import move_to_device_pass
from torch.utils._pytree import tree_structure

from splitcheck.core.jobs import Job
from splitcheck.core.location import Location
from splitcheck.core.policies import Policy
from splitcheck.core.releases import TARGETS
from splitcheck.errors import SplitcheckError
from splitcheck.graph import nodes
from splitcheck.graph.archive.load import Model
from splitcheck.graph.copying import copy_program
from splitcheck.graph.execution.bench import Variant
from splitcheck.graph.execution.inputs import model_inputs
from splitcheck.toolchain.call.code import evaluate
from splitcheck.toolchain.call.compile_call import CompileCall
from splitcheck.toolchain.call.ranges import Ranges
from splitcheck.toolchain.install import machine
from splitcheck.toolchain.install.upstream import upstream
from splitcheck.toolchain.networks.network import bindings_name
from splitcheck.toolchain.patches.policy import applied


class GpuBench:
    def __init__(self, model: Model, job: Job, ranges: Ranges) -> None:
        require_gpu(job.toolchain)
        model.require_real_operators()
        index = CompileCall(model.program, ranges).gpu.index
        if index >= torch.cuda.device_count():
            raise SplitcheckError(
                f"The model was exported on cuda:{index}, which this machine lacks. Export it on cuda:0."
            )
        torch.cuda.set_device(index)
        self.device = torch.cuda.get_device_name()
        self._model = model
        self._job = job
        self._inputs = model_inputs(model, job)
        self._ranges = ranges

    def prepare(self, policy: Policy | None) -> Variant:
        program = flattened(placed(self._model.program, f"cuda:{torch.cuda.current_device()}"))
        inputs = [_on_device_of(*pair) for pair in zip(nodes.user_inputs(program), self._inputs, strict=True)]
        if policy is None:
            eager = functools.partial(unchecked_module(program), *inputs)
            return Variant(lambda: nullcontext(eager))
        call = CompileCall(program, self._ranges, self._job.settings)
        with applied(policy):
            module = evaluate(call.compile(), {"program": program})
        plain = functools.partial(module, *inputs)
        variant = Variant(
            lambda: nullcontext(plain),
            _activation_bytes(module),
            tensorrt=bindings_name().removeprefix("TensorRT").lstrip("- "),
            runtime=_runtime(module),
        )
        if self._job.cuda_graphs:
            return replace(variant, ready=functools.partial(_with_cuda_graphs, module, inputs), without_graphs=plain)
        return variant

    def clock(self, call: Callable[[], Any], repeats: int) -> float:
        """The latency of one request, in milliseconds. Without a wait after each, a queue would hide the cuts."""
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
            torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1000 / repeats

    def peak_bytes(self, call: Callable[[], Any]) -> int:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        torch.cuda.synchronize()
        return torch.cuda.max_memory_allocated() - before


def require_gpu(toolchain: Location) -> None:
    missing = machine.missing_to_run_engines(toolchain)
    if not missing and not toolchain.is_rtx and (tensorrt := machine.bindings("tensorrt")):
        missing = machine.why_unsupported(tensorrt.__version__, toolchain)
    if not missing and toolchain.is_rtx and toolchain.named:
        if torch.cuda.get_device_capability() == TARGETS["rtx-turing"]:
            own = "rtx-turing"
        else:
            own = "rtx"
        if own != toolchain.target:
            missing = f"this GPU partitions as --target {own} does"
    if missing:
        raise SplitcheckError(
            f"Cannot time engines: {missing}. With no GPU, `splitcheck MODEL.pt2 --gpu NAME` gives an estimate, and "
            "`splitcheck build` works."
        )


def placed(original: ExportedProgram, device: str) -> ExportedProgram:
    """A copy with weights of its own. A CPU export moves to `device` whole; a CUDA export keeps its `.cpu()` steps."""
    program = copy_program(original)
    program._state_dict = dict(program.state_dict)
    program._constants = dict(program.constants)
    placeholders = program.graph.find_nodes(op="placeholder")
    for spec, node in zip(program.graph_signature.input_specs, placeholders, strict=True):
        held: Any = program.state_dict if spec.target in program.state_dict else program.constants
        if isinstance(weight := held.get(spec.target), torch.Tensor):
            moved = _on_device_of(node, weight.detach())
            if isinstance(weight, torch.nn.Parameter):
                held[spec.target] = torch.nn.Parameter(moved, False)
            else:
                held[spec.target] = moved
    if nodes.cuda_device(program.graph_module):
        return program
    return move_to_device_pass(program, device)


def flattened(program: ExportedProgram) -> ExportedProgram:
    """Makes it take and give flat tuples. A bare engine takes no keywords, and CUDA graphs return no dict."""
    inputs = (0,) * program.call_spec.in_spec.num_leaves
    outputs = (0,) * program.call_spec.out_spec.num_leaves
    signature = ModuleCallSignature([], [], tree_structure((inputs, {})), tree_structure(outputs))
    program._module_call_graph = [ModuleCallEntry("", signature)]
    program._guards_code = []
    if program.example_inputs:
        program._example_inputs = tuple(map(nodes.value, nodes.user_inputs(program))), {}
    return program


def unchecked_module(program: ExportedProgram) -> torch.nn.Module:
    """Either of torch's input checks can take as long as a small model, and a compiled model has neither."""
    module = program.module(check_guards=False)
    module._forward_pre_hooks.clear()
    return module


@contextmanager
def _with_cuda_graphs(module: torch.nn.Module, inputs: list[Any]) -> Iterator[Callable[[], Any]]:
    """The mode is global, so each variant holds it only while it runs."""
    runtime = upstream("runtime")
    try:
        with runtime.enable_cudagraphs(module) as runnable:
            yield functools.partial(runnable, *inputs)
    finally:
        runtime.set_cudagraphs_mode(False)  # it stays on where entering fails


def _on_device_of(node: torch.fx.Node, value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(nodes.value(node).device, copy=True)
    return value


def _runtime(module: torch.nn.Module) -> Literal["C++", "Python"]:
    """Up to 2.12, `use_python_runtime` picks the Python runtime even where the other is installed."""
    is_chosen = any(type(inner).__name__ == "PythonTorchTensorRTModule" for inner in module.modules())
    if upstream().ENABLED_FEATURES.torch_tensorrt_runtime and not is_chosen:
        return "C++"
    return "Python"


def _activation_bytes(module: torch.nn.Module) -> int:
    plans = [inner.serialized_engine for inner in module.modules() if hasattr(inner, "serialized_engine")]
    runtime = sys.modules["tensorrt"].Runtime(upstream("logging").TRT_LOGGER)
    return sum(runtime.deserialize_cuda_engine(plan).device_memory_size_v2 for plan in plans)
