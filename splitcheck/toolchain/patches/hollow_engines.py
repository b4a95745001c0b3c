"""Letting Torch-TensorRT compile, save and load with engines whose networks are defined, and never built."""

import functools
import runpy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch

from splitcheck.graph import nodes
from splitcheck.report import Binding
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.upstream import has, upstream
from splitcheck.toolchain.patches.scoped import replaced

_PLAN = b"ftrt, but only a stand-in that splitcheck made. It does not run."
_GPU = SimpleNamespace(major=8, minor=9, name="no GPU")


@contextmanager
def hollow_engines() -> Iterator[list[Binding]]:
    """Yields a list that gets the bindings of each network."""
    bindings: list[Binding] = []
    interpreting = upstream("dynamo.conversion._TRTInterpreter")

    def run(interpreter: Any, *_: Any, **__: Any) -> Any:
        interpreter._construct_trt_network_def()
        bindings.extend(_with_range(binding, interpreter) for binding in _bindings(interpreter.ctx.net))
        result = interpreting.TRTInterpreterResult
        return result(*(_result(interpreter, field) for field in result._fields))

    with ExitStack() as stack:
        stack.enter_context(replaced(interpreting.TRTInterpreter, "run", run))
        stack.enter_context(replaced(torch.Tensor, "cuda", lambda tensor, *_, **__: tensor))
        stack.enter_context(replaced(torch.cuda, "default_stream", lambda *_: None))
        stack.enter_context(replaced(torch.cuda, "synchronize", lambda *_: None))
        stack.enter_context(replaced(torch.cuda, "get_device_properties", lambda *_: _GPU))
        if has(Hook.PYTHON_ENGINE) and not upstream().ENABLED_FEATURES.torch_tensorrt_runtime:
            runtime = upstream("dynamo.runtime._TRTEngine")
            stack.enter_context(replaced(runtime.TRTEngine, "_setup_engine", lambda _: None))
            stack.enter_context(replaced(runtime.execute_engine, "_abstract_fn", _shapes_as_with_the_cpp_runtime()))
        yield bindings


@functools.cache
def _shapes_as_with_the_cpp_runtime() -> Any:
    """How a standard install traces through an engine. The Python runtime asks the built engine instead.

    Its file is run with the decorators switched off, since they register operators for a runtime that is not loaded.
    """

    def unregistered(*_: Any, **__: Any) -> Any:
        return lambda function: function

    with (
        replaced(torch.library, "register_fake", unregistered),
        replaced(torch.library, "custom_op", unregistered),
        replaced(torch._library, "register_fake_class", unregistered),
    ):
        defined = runpy.run_module("torch_tensorrt.dynamo.runtime.meta_ops.register_meta_ops")
    return defined["fake_tensorrt_execute_engine"]


def _result(interpreter: Any, field: str) -> Any:
    """The fields differ between releases. The interpreter or its context holds each that is not about the build."""
    built = {"engine": SimpleNamespace(serialize=lambda: _PLAN), "serialized_engine": _PLAN, "weight_name_map": None}
    if field in built:
        return built[field]
    if hasattr(interpreter, f"_{field}"):
        return getattr(interpreter, f"_{field}")
    return getattr(interpreter.ctx, field)


def _with_range(binding: Binding, interpreter: Any) -> Binding:
    """An input's range is in the optimization profile."""
    if binding.direction != "input" or -1 not in binding.shape:
        return binding
    least, _, most = interpreter.optimization_profiles[0].get_shape(binding.name)
    return replace(binding, min_shape=tuple(least), max_shape=tuple(most))


def _bindings(network: Any) -> Iterator[Binding]:
    inputs = map(network.get_input, range(network.num_inputs))
    outputs = map(network.get_output, range(network.num_outputs))
    for is_input, tensors in ((True, inputs), (False, outputs)):
        for tensor in tensors:
            dtype = nodes.dtype_name(upstream().dtype._from(tensor.dtype).to(torch.dtype))
            yield Binding(tensor.name, "input" if is_input else "output", dtype, tuple(tensor.shape))
