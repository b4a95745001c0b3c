"""The imported Torch-TensorRT. Code reaches it through `upstream(...)`, as it may be a copy that is not on sys.path."""

import functools
import importlib.util
import sys
from typing import Any

from splitcheck.core.location import Location
from splitcheck.toolchain.install import machine
from splitcheck.toolchain.install.hooks import Hook, moved
from splitcheck.toolchain.install.locate import installed, locate

IMPORTED: list[Location] = []
"""What splitcheck itself has imported into this process."""


def loaded() -> Location | None:
    """The Torch-TensorRT in this process, which the caller of the Python API may have imported."""
    if "torch_tensorrt" not in sys.modules:
        return None
    return IMPORTED[0] if IMPORTED else installed()


def can_load(location: Location) -> bool:
    """Whether a fork of this process could hold the toolchain: it holds no other, and no other bindings."""
    return location in IMPORTED or sys.modules.keys().isdisjoint(("torch_tensorrt", "tensorrt"))


def can_answer_here(location: Location) -> bool:
    """Whether the caller's own process can run the converters, and keep its TensorRT as it is."""
    if "torch_tensorrt" in sys.modules:
        has_builder = bool(IMPORTED) or location.is_rtx or machine.uses_standard_tensorrt(location)
        return loaded() == location and has_builder
    if location != locate():
        return False
    return importlib.util.find_spec("tensorrt") is None or machine.uses_standard_tensorrt(location)


@functools.cache
def location() -> Location:
    """Where the Torch-TensorRT in this process is."""
    found = loaded()
    assert found, "no toolchain is loaded"
    return found


@functools.cache
def has(hook: Hook) -> bool:
    return hook.is_in(location().version)


@functools.cache
def upstream(module: str = "") -> Any:
    """A module of Torch-TensorRT by its name inside the package, such as "dynamo._compiler"."""
    location()
    try:
        return importlib.import_module(f"torch_tensorrt.{module}".rstrip("."))
    except ImportError as error:
        raise moved(f"torch_tensorrt.{module}") from error


def converter_registry() -> Any:
    return upstream("dynamo.conversion._ConverterRegistry")


def converter_utils() -> Any:
    return upstream("dynamo.conversion.converter_utils")


def converters_for(target: Any) -> list[Any]:
    """The registered `ConverterSupport` entries of an operator, in the order that they are tried."""
    return list(converter_registry().DYNAMO_ATEN_CONVERTERS.get(target, ()))
