"""What this machine can run."""

import ctypes
import functools
import sys
from types import ModuleType

from splitcheck.core.libraries import does_not_load, if_installed
from splitcheck.core.location import Location
from splitcheck.core.releases import minor
from splitcheck.errors import OUT_OF_MEMORY
from splitcheck.toolchain.install.locate import is_installed


def has_driver() -> bool:
    """Whether an NVIDIA driver is present. Unlike asking torch, this does not start CUDA, so a fork stays safe."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:  # an image that is run with no GPU may well have an empty file of that name
        if OUT_OF_MEMORY.search(str(error)):
            raise does_not_load("The NVIDIA driver", str(error)) from error
        return False
    return True


def has_gpu() -> bool:
    if not has_driver():
        return False
    import torch

    return torch.cuda.is_available()


def cuda_may_have_started() -> bool:
    """Whether a fork would break CUDA. Merely asking torch for a GPU starts the driver, and torch does not say so."""
    torch = sys.modules.get("torch")
    return torch is not None and (torch.cuda.is_initialized() or has_driver())


@functools.cache
def bindings(name: str) -> ModuleType | None:
    """The module "tensorrt" or "tensorrt_rtx", if it is installed. The two cannot share a process."""
    module = if_installed(name)
    if getattr(module, "splitcheck_alias", False) is True or not hasattr(module, "Builder"):
        return None
    return module


def missing_to_run_engines(location: Location) -> str | None:
    """What this machine lacks to run the engines of a toolchain, with the remedy."""
    if not has_gpu():
        return "no NVIDIA GPU is visible to torch"
    if location.tensorrt_version:
        return "--tensorrt-version names another TensorRT than this host's"
    if not (location.has_policies or is_installed(location)):
        package = "torch-tensorrt-rtx" if location.is_rtx else "torch-tensorrt"
        return f"this release needs the TensorRT that it was made for (pip install {package}=={location.version})"
    if location.is_rtx:
        return missing_rtx(location)
    if bindings("tensorrt"):
        return None
    return "TensorRT is not installed (pip install tensorrt)"


def why_unsupported(tensorrt_version: str, location: Location) -> str | None:
    """A release asks pip for one minor version. A wheel for Jetson or a container is built against its own."""
    wanted = minor(location.declared("__tensorrt_version__"))
    installed = minor(tensorrt_version)
    if installed == wanted or (is_installed(location) and installed[0] == wanted[0]):
        return None
    needed = "{}.{}".format(*wanted)
    return (
        f"Torch-TensorRT {location.version} is made for TensorRT {needed}, and this is {tensorrt_version} "
        f'(pip install "tensorrt=={needed}.*")'
    )


def uses_standard_tensorrt(location: Location) -> bool:
    """Whether standard TensorRT answers. It needs a GPU even to define a network, so elsewhere TensorRT-RTX does."""
    return not location.is_rtx and not missing_to_run_engines(location)


def bindings_for(location: Location) -> ModuleType | None:
    """The bindings that define and build this toolchain's networks here."""
    if uses_standard_tensorrt(location):
        return bindings("tensorrt")
    if missing_rtx(location):
        return None
    return bindings("tensorrt_rtx")


def missing_rtx(location: Location) -> str | None:
    """Why TensorRT-RTX cannot serve this toolchain here. A release imports names that older versions lack."""
    needed = "{}.{}".format(*minor(location.declared("__tensorrt_rtx_version__")))
    if (rtx := bindings("tensorrt_rtx")) is None:
        return "tensorrt-rtx is not installed; it exists for x86-64 Linux and Windows, with Python up to 3.14"
    if minor(rtx.__version__) < minor(needed):
        return (
            f"Torch-TensorRT {location.version} needs tensorrt-rtx {needed} or newer, and this is {rtx.__version__}; "
            "to leave yours as it is, install splitcheck apart with `uv tool install` or `pipx install`"
        )
    return None
