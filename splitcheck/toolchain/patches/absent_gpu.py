"""Answering what Torch-TensorRT and torch ask about a GPU, where there is none or it is not the target's."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from splitcheck.core.location import Location
from splitcheck.core.releases import TARGETS
from splitcheck.toolchain.patches.scoped import replaced


def complete_cpu_build() -> None:
    """Torch-TensorRT names this class in an annotation, and a CPU-only torch lacks it."""
    if not hasattr(torch._C, "_CudaDeviceProperties"):
        vars(torch._C)["_CudaDeviceProperties"] = torch.cuda._CudaDeviceProperties


@contextmanager
def answered_for(location: Location) -> Iterator[None]:
    """Releases before 2.15 ask without looking for a GPU first, and so do TensorRT-RTX's rules."""
    with ExitStack() as stack:
        has_gpu = torch.cuda.is_available()
        if (location.is_rtx and (location.named or not has_gpu)) or not (has_gpu or location.has_policies):
            stack.enter_context(replaced(torch.cuda, "get_device_capability", lambda *_: TARGETS[location.target]))
        if not (has_gpu or location.has_policies):
            stack.enter_context(replaced(torch.cuda, "current_device", lambda: 0))
        if not has_gpu:  # a model's own `torch.autocast("cuda")` would switch itself off, and be lowered in float32
            stack.enter_context(replaced(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False))
            stack.enter_context(replaced(torch.cuda, "is_bf16_supported", lambda *_, **__: True))
        yield
