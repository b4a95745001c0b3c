"""Carrying the operators and converters that a caller of the Python API registered into a new worker process."""

import importlib
import io
import operator
import pickle
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import cloudpickle
import torch
from torch._library.custom_ops import OPDEFS
from torch.fx.node import _get_qualified_name

from splitcheck.toolchain.install.upstream import converter_registry

_REGISTRY = "torch_tensorrt.dynamo.conversion._ConverterRegistry"


@dataclass(frozen=True)
class Registered:
    """Pickles by the name of their operator. One that could not be made is empty."""

    operators: dict[str, bytes]
    converters: list[tuple[str, bytes]]


def collect() -> Registered:
    operators = {
        name: _pickled(definition._schema, _written_arguments(definition), definition._init_fn, definition._abstract_fn)
        for name, definition in OPDEFS.items()
        if _is_the_callers(definition._init_fn)
    }
    return Registered(operators, list(_converters()))


def restore(registered: Registered) -> frozenset[str]:
    """Registers them in this process, and returns the operators whose converter did not arrive."""
    # Unpickling imports the caller's modules, which may register some of them again. So it comes first.
    operators = {name: _unpickled(data) for name, data in registered.operators.items()}
    converters = [(name, _unpickled(data)) for name, data in registered.converters]
    for name, parts in operators.items():
        if parts and name not in OPDEFS:
            schema, written, kernel, fake_kernel = parts
            definition = torch.library.custom_op(name, kernel, mutates_args=written, schema=schema)
            if fake_kernel:
                definition.register_fake(fake_kernel)
    return frozenset(name for name, parts in converters if not (parts and _add_converter(name, *parts)))


def _written_arguments(definition: Any) -> list[str]:
    return [argument.name for argument in definition._opoverload._schema.arguments if argument.is_write]


def _converters() -> Iterator[tuple[str, bytes]]:
    if _REGISTRY in sys.modules:
        table = sys.modules[_REGISTRY].DYNAMO_ATEN_CONVERTERS
    else:
        table = {}
    for target, entries in table.items():
        for position, entry in enumerate(entries):
            if _is_the_callers(entry.converter_implementation):
                yield _get_qualified_name(target).removeprefix("torch.ops."), _pickled(position, vars(entry))


def _add_converter(name: str, position: int, fields: dict[str, Any]) -> bool:
    registry = converter_registry()
    try:
        target = operator.attrgetter(name)(torch.ops)
        entry = registry.ConverterSupport(**_known_here(fields))
    except AttributeError:  # its operator did not arrive
        return False
    entries = registry.DYNAMO_ATEN_CONVERTERS.setdefault(target, [])
    if all(other.converter_implementation is not entry.converter_implementation for other in entries):
        entries.insert(position, entry)
    return True


def _known_here(fields: dict[str, Any]) -> dict[str, Any]:
    """The worker may hold an older release than the caller, whose converters have fewer options."""
    known = converter_registry().ConverterSupport.__dataclass_fields__
    return {name: value for name, value in fields.items() if name in known}


def _is_the_callers(function: Any) -> bool:
    module = getattr(function, "__module__", None) or ""
    is_generated = module.endswith("._generate_plugin_converter")  # by Torch-TensorRT, at the caller's request
    return is_generated or module.partition(".")[0] not in ("torch", "torch_tensorrt", "splitcheck")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Names TensorRT's module and classes, so that the worker finds those of its own bindings."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType) and value.__name__ in ("tensorrt", "tensorrt_rtx"):
            return importlib.import_module, ("tensorrt",)
        if isinstance(value, type) and value.__module__.startswith("tensorrt"):
            return operator.attrgetter(value.__qualname__), (sys.modules["tensorrt"],)
        return super().reducer_override(value)


def _pickled(*parts: Any) -> bytes:
    file = io.BytesIO()
    try:
        _Pickler(file).dump(parts)
    except Exception:  # a function can hold anything, and the report names what stayed behind
        return b""
    return file.getvalue()


def _unpickled(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except Exception:  # as above
        return None
