"""The ways that a patch is applied."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from types import ModuleType
from typing import Any
from unittest import mock

from splitcheck.toolchain.install.hooks import original


def replaced(owner: Any, name: str, value: Any) -> AbstractContextManager[Any]:
    original(owner, name)
    return mock.patch.object(owner, name, value)


@contextmanager
def module_replaced(name: str, module: ModuleType) -> Iterator[None]:
    before = sys.modules[name]
    sys.modules[name] = module
    try:
        yield
    finally:
        sys.modules[name] = before


@contextmanager
def replaced_everywhere(home: Any, name: str, value: Any) -> Iterator[None]:
    """Replace it in its home module, and in every module of Torch-TensorRT that imported it by name."""

    def swap(old: Any, new: Any) -> None:
        modules = [sys.modules[path] for path in list(sys.modules) if path.startswith("torch_tensorrt")]
        for module in modules:
            if getattr(module, "__dict__", {}).get(name) is old:
                setattr(module, name, new)

    current = original(home, name)
    swap(current, value)
    try:
        yield
    finally:
        swap(value, current)  # a second search, for modules that were first imported during the block
