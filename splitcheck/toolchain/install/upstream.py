"""The imported Torch-TensorRT. Code reaches it through `upstream(...)`, as it may be a copy that is not on sys.path."""

import functools
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from splitcheck.core.location import Location
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.locate import locate
from splitcheck.toolchain.patches.importing import load, loaded
from splitcheck.toolchain.patches.scoped import moved


@functools.cache
def location() -> Location:
    """Of the Torch-TensorRT in this process."""
    if loaded() is None:  # outside a job, which loads its own
        load(locate())
    found = loaded()
    assert found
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


@contextmanager
def converters_replaced(target: Any, entries: list[Any]) -> Iterator[None]:
    """Converters that someone else registers during the block are kept."""
    table = converter_registry().DYNAMO_ATEN_CONVERTERS
    before = table.get(target, [])
    table[target] = list(entries)
    try:
        yield
    finally:
        added = [entry for entry in table.pop(target) if entry not in entries]
        if before or added:
            before.extend(added)
            table[target] = before
