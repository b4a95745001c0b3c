"""Keeping what the caller of the Python API has switched on from changing an answer."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import _get_current_function_mode_stack, _pop_mode_temporarily
from torch.utils._python_dispatch import _disable_current_modes

from splitcheck.core.termination import unwinding_on_sigterm
from splitcheck.toolchain.partitioning.emulation import BLOCKS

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
        _reset_switches(stack)
        stack.enter_context(sdpa_kernel(_ATTENTION_KERNELS))
        stack.enter_context(np.errstate(all="ignore"))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        yield


def _reset_switches(stack: ExitStack) -> None:
    """Those for which torch has no context manager. The stack sets them back."""
    for device in ("cpu", "cuda"):
        stack.callback(torch.set_autocast_enabled, device, torch.is_autocast_enabled(device))
        torch.set_autocast_enabled(device, False)
    stack.callback(torch.set_default_dtype, torch.get_default_dtype())
    torch.set_default_dtype(torch.float32)
    stack.callback(torch.set_flush_denormal, _flushes_denormals())
    torch.set_flush_denormal(False)
    if torch.are_deterministic_algorithms_enabled():  # they change decompositions, and fill `empty` with NaN
        only_warns = torch.is_deterministic_algorithms_warn_only_enabled()
        stack.callback(torch.use_deterministic_algorithms, True, warn_only=only_warns)
        torch.use_deterministic_algorithms(False, warn_only=only_warns)
    for operator in ("matmul", "conv", "rnn"):  # `set_float32_matmul_precision` can let the CPU multiply in bfloat16
        before = torch._C._get_fp32_precision_getter("mkldnn", operator)
        if before not in ("none", "ieee"):
            stack.callback(torch._C._set_fp32_precision_setter, "mkldnn", operator, before)
            torch._C._set_fp32_precision_setter("mkldnn", operator, "ieee")


def _flushes_denormals() -> bool:
    """torch has no getter for it."""
    return not torch.tensor(torch.finfo(torch.float32).tiny, dtype=torch.float32).div(2).view(torch.int32)
