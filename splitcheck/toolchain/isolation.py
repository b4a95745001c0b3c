"""Keeping what the caller of the Python API has switched on from changing an answer."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import _get_current_function_mode_stack, _pop_mode_temporarily
from torch.utils._python_dispatch import _disable_current_modes

from splitcheck.core.termination import unwinding_on_sigterm
from splitcheck.toolchain.partitioning.emulation import BLOCKS

T = TypeVar("T")
_ATTENTION_KERNELS = [
    SDPBackend.MATH,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.CUDNN_ATTENTION,
]


@contextmanager
def isolated() -> Iterator[None]:
    """Waits for any other thread's call to end. Within the block, torch and Torch-TensorRT are as in a new process."""
    with ExitStack() as stack:
        stack.enter_context(unwinding_on_sigterm())
        stack.enter_context(BLOCKS.suspended())
        while _get_current_function_mode_stack():  # a default device is one of these
            stack.enter_context(_pop_mode_temporarily())
        stack.enter_context(_disable_current_modes())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device in ("cpu", "cuda"):
            stack.enter_context(_autocast_off(device))
        stack.enter_context(_set(torch.set_default_dtype, torch.float32, torch.get_default_dtype()))
        stack.enter_context(_set(torch.set_flush_denormal, False, _flushes_denormals()))
        stack.enter_context(_any_algorithm())
        stack.enter_context(_full_float32())
        stack.enter_context(sdpa_kernel(_ATTENTION_KERNELS))
        stack.enter_context(np.errstate(all="ignore"))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        yield


@contextmanager
def _set(setter: Callable[[T], object], value: T, before: T) -> Iterator[None]:
    setter(value)
    try:
        yield
    finally:
        setter(before)


@contextmanager
def _autocast_off(device: str) -> Iterator[None]:
    with _set(lambda is_on: torch.set_autocast_enabled(device, is_on), False, torch.is_autocast_enabled(device)):
        yield


def _flushes_denormals() -> bool:
    """torch has no getter for it."""
    return not torch.tensor(torch.finfo(torch.float32).tiny, dtype=torch.float32).div(2).view(torch.int32)


@contextmanager
def _any_algorithm() -> Iterator[None]:
    """Deterministic algorithms change decompositions, and fill `empty` with NaN."""
    if not torch.are_deterministic_algorithms_enabled():
        yield
        return
    only_warns = torch.is_deterministic_algorithms_warn_only_enabled()
    with _set(lambda is_on: torch.use_deterministic_algorithms(is_on, warn_only=only_warns), False, True):
        yield


@contextmanager
def _full_float32() -> Iterator[None]:
    """`set_float32_matmul_precision("medium")` lets the CPU multiply in bfloat16."""
    with ExitStack() as stack:
        for operator in ("matmul", "conv", "rnn"):
            before = torch._C._get_fp32_precision_getter("mkldnn", operator)
            if before not in ("none", "ieee"):
                torch._C._set_fp32_precision_setter("mkldnn", operator, "ieee")
                stack.callback(torch._C._set_fp32_precision_setter, "mkldnn", operator, before)
        yield
