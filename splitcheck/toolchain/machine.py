"""What this machine can run."""

import ctypes
import functools
import importlib
import sys
from types import ModuleType

from splitcheck.errors import SplitcheckError


def has_driver() -> bool:
    """Whether an NVIDIA driver is present. Unlike asking torch, this does not start CUDA, so a fork stays safe."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def has_gpu() -> bool:
    if not has_driver():
        return False
    import torch

    return torch.cuda.is_available()


@functools.cache
def bindings(name: str) -> ModuleType | None:
    """The module "tensorrt" or "tensorrt_rtx", where it and its libraries load. Our alias does not count."""
    try:
        module = importlib.import_module(name)
    except Exception:  # missing libraries raise all kinds
        return None
    return None if getattr(module, "splitcheck_alias", False) is True or not hasattr(module, "Builder") else module


def missing_to_run_engines() -> str | None:
    if not has_gpu():
        return "no NVIDIA GPU is visible to torch"
    if bindings("tensorrt") is None:
        return "TensorRT is not installed (pip install 'splitcheck[gpu]')"
    return None


def require_gpu() -> None:
    if missing := missing_to_run_engines():
        raise SplitcheckError(
            f"Cannot time engines: {missing}. `splitcheck build` works here, and checks that they build."
        )
