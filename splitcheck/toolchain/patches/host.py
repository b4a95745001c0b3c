"""Letting any release, on any build of torch, work towards a GPU that this host may lack."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any
from unittest import mock

import torch
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.node import map_arg

from splitcheck.graph import nodes
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.upstream import has, location, upstream
from splitcheck.toolchain.patches import absent_gpu
from splitcheck.toolchain.patches.capture import intercepted
from splitcheck.toolchain.patches.scoped import replaced

_IS_APPLIED = ContextVar("any_host", default=False)


@contextmanager
def any_host() -> Iterator[None]:
    """Blocks may nest. Some of these patches wrap their target, and must not wrap it twice."""
    if _IS_APPLIED.get():
        yield
        return
    with ExitStack() as stack:
        stack.callback(_IS_APPLIED.reset, _IS_APPLIED.set(True))
        stack.enter_context(absent_gpu.answered_for(location()))
        stack.enter_context(replaced(sys, "argv", sys.argv[:1]))  # torch's splitter reads options of its own from it
        if not has(Hook.SEGMENTS_STAY):  # these releases move each PyTorch segment to the GPU
            stack.enter_context(replaced(GraphModule, "to", lambda module, *_: module))
        if not torch.backends.cuda.is_built():  # `torch.device(0)` needs a build for some accelerator
            stack.enter_context(replaced(upstream().Device, "to", lambda own, _: torch.device("cuda", own.gpu_id)))
        if not has(Hook.UNBACKED_VALUES_RENAMED):
            stack.enter_context(_old_name_for_unbacked_values())
        if not has(Hook.DOUBLES_FROM_METADATA):
            stack.enter_context(_doubles_read_from_metadata())
        yield


def _doubles_read_from_metadata() -> AbstractContextManager[None]:
    """To find its float64 inputs and outputs, `truncate_double` runs each engine's graph on the GPU."""

    def repair_on_host(
        repair: Any, parent: GraphModule, engine: GraphModule, inputs: Any, _device: Any, name: str
    ) -> Any:
        recorded = map_arg(engine.graph.output_node().args[0], nodes.value)
        return repair(parent, lambda *_: recorded, inputs, torch.device("cpu"), name)

    return intercepted(upstream("dynamo._compiler"), "repair_double_inputs", repair_on_host)


@contextmanager
def _old_name_for_unbacked_values() -> Iterator[None]:
    """2.9 and 2.10 read `unbacked_var_to_val` of a size that depends on the data, and torch has since renamed it."""

    def renamed(shapes: Any, name: str) -> Any:
        if name != "unbacked_var_to_val":
            raise AttributeError(name)
        return shapes.real_tensor_prop_unbacked_vals

    with mock.patch.object(ShapeEnv, "__getattr__", renamed, create=True):
        yield
