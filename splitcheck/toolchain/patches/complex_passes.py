"""The two passes that lower complex tensors, on a CUDA graph with no GPU."""

import functools
import importlib
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any
from unittest import mock

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import GraphModule
from torch.overrides import TorchFunctionMode

from splitcheck.errors import SplitcheckError, brief
from splitcheck.graph import nodes
from splitcheck.graph.attention_layouts import ATTENTION
from splitcheck.toolchain.install.hooks import Hook, original
from splitcheck.toolchain.install.upstream import has, upstream
from splitcheck.toolchain.patches.capture import intercepted
from splitcheck.toolchain.patches.no_gpu import host_weights_as_recorded, storage
from splitcheck.toolchain.patches.scoped import replaced


@contextmanager
def complex_pass_on_host() -> Iterator[None]:
    """The pass copies constants to the GPU to trace the graph again. It is lent fake ones.

    If that fails it silently takes a legacy path, so a failure that a GPU would not have had is raised afterwards.
    """
    failures: list[Exception] = []
    lent = functools.partial(_constants_lent, failures=failures)
    patch: AbstractContextManager[None] = nullcontext()
    if has(Hook.COMPLEX_CONSTANTS):
        adapter = upstream("dynamo.lowering.passes.complex_decomposition_adapter")
        patch = replaced(adapter, "_offloaded_constants_on_device", lent)
    elif has(Hook.COMPLEX_ADAPTER):
        tracing = importlib.import_module("torch._functorch._aot_autograd.complex_decomposition")
        patch = intercepted(tracing, "decompose_complex_in_graph", functools.partial(_decompose, lent))
    try:
        with patch:
            yield
    finally:
        if failures:
            raise SplitcheckError(
                f"Lowering this model's complex tensors needs a GPU ({brief(failures[0])}). Audit a CPU export of it."
            )


@contextmanager
def _constants_lent(module: GraphModule, failures: list[Exception]) -> Iterator[dict[int, torch.Tensor]]:
    """Puts fake constants in the module, and yields the real ones by the `id` of each fake."""
    with ExitStack() as stack:
        real_by_fake = {}
        for node in module.graph.find_nodes(op="get_attr"):
            real: Any = getattr(module, node.target, None)
            fake = nodes.value(node)
            if storage(real) and isinstance(fake, FakeTensor) and real.device != fake.device:
                real_by_fake[id(fake)] = real
                stack.enter_context(mock.patch.dict(vars(module), {node.target: fake}))
        stack.enter_context(host_weights_as_recorded(module))
        if nodes.cuda_device(module):  # outside the fake mode, a factory such as `ones` would run on the GPU
            stack.enter_context(detect_fake_mode(list(map(nodes.value, module.graph.nodes))) or nullcontext())
            if not torch.cuda.is_available():
                stack.enter_context(_attention_kept_whole())
        try:
            yield real_by_fake
        except Exception as error:
            if re.search("NVIDIA|CUDA|two devices", str(error)):
                failures.append(error)
            raise


def _decompose(lent: Any, decompose: Any, module: GraphModule, *args: Any, **kwargs: Any) -> GraphModule:
    """2.14 has no step of its own in which to lend the constants, or to take them back."""
    with lent(module) as real_by_fake:
        traced: GraphModule = decompose(module, *args, **kwargs)
    for node in traced.graph.find_nodes(op="get_attr"):
        if (real := real_by_fake.get(id(getattr(traced, node.target, None)))) is not None:
            delattr(traced, node.target)
            setattr(traced, node.target, real)
    return traced


@contextmanager
def _attention_kept_whole() -> Iterator[None]:
    """Tracing asks the GPU for a fused kernel. Each of those has a converter, and the plain arithmetic does not."""
    keep = original(torch._export.utils, "_special_op_to_preserve_cia")
    override = original(torch.export.exported_program, "_override_composite_implicit_decomp")
    with override({ATTENTION: keep}), enable_python_dispatcher():
        yield


class _CudaMeans(TorchFunctionMode):
    """Reads a bare "cuda" as the graph's GPU, as it would be on a host where that is the current device."""

    def __init__(self, device: torch.device | None) -> None:
        self._device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args = [self._device if isinstance(argument, str) and argument == "cuda" else argument for argument in args]
        return func(*args, **kwargs or {})


def legacy_complex_pass_faked() -> AbstractContextManager[None]:
    """It records the halves of a complex constant on the host, and calls `.to("cuda")` outside the fake mode."""
    rewriter = original(upstream("dynamo.lowering.passes.complex_graph_rewrite"), "ComplexGraphRewriter")
    propagate = original(rewriter, "propagate_metadata")

    def propagate_metadata(self: Any, *mode: Any) -> None:
        """The mode is passed from 2.12 on."""
        device = nodes.cuda_device(self.gm)
        for node in self.gm.graph.find_nodes(op="get_attr"):
            if device and node.target.endswith("_unpacked_complex"):
                nodes.value(node).fake_device = device
            elif device and node.target.endswith("_reshaped"):  # before 2.12; only the device is read before it is set
                values = map(nodes.value, self.gm.graph.nodes)
                node.meta["val"] = next(value for value in values if getattr(value, "is_cuda", False))
        with next(filter(None, mode), nullcontext()), _CudaMeans(device), host_weights_as_recorded(self.gm):
            propagate(self, *mode)

    return replaced(rewriter, "propagate_metadata", propagate_metadata)
