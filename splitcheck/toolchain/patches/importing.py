"""Importing Torch-TensorRT where TensorRT or a GPU is missing.

The import needs a module named `tensorrt`. Partitioning reads only its types and enums, so with no GPU that name is
given to TensorRT-RTX's bindings, which can also build, or else to a placeholder. The alias stays for the life of the
process, as Torch-TensorRT holds on to it.
"""

import functools
import importlib.machinery
import importlib.metadata
import importlib.util
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType
from typing import Any

from splitcheck.toolchain import machine
from splitcheck.toolchain.locate import Location
from splitcheck.toolchain.patches.scoped import replaced
from splitcheck.toolchain.patches.speed import collector_paused


def import_torch_tensorrt(location: Location) -> None:
    with collector_paused(), ExitStack() as stack:
        import torch  # noqa: F401  # it loads the CUDA libraries that TensorRT links to

        if machine.missing_to_run_engines():
            real = machine.bindings("tensorrt_rtx") or machine.bindings("tensorrt")
            sys.modules["tensorrt"] = _alias(real, location.declared("__tensorrt_version__"))
            # The native libraries need TensorRT's. Where their files seem absent, it runs in its Python-only mode.
            stack.enter_context(replaced(os.path, "isfile", functools.partial(_is_file, os.path.isfile)))
        if location.fetched or machine.missing_to_run_engines():
            # It scans every installed distribution, which is slow, to see if it was installed as torch-tensorrt-rtx.
            stack.enter_context(replaced(importlib.metadata, "packages_distributions", dict))
        _import_from(location.package)


def _is_file(is_file: Any, path: Any) -> bool:
    return bool(is_file(path)) and not Path(os.fsdecode(path)).name.startswith(("libtorchtrt", "torchtrt"))


def _import_from(package: Path) -> None:
    spec = importlib.util.spec_from_file_location("torch_tensorrt", package / "__init__.py")
    assert spec and spec.loader
    sys.modules["torch_tensorrt"] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        for name in [name for name in sys.modules if name.partition(".")[0] == "torch_tensorrt"]:
            del sys.modules[name]
        raise


def _alias(real: ModuleType | None, version: str) -> ModuleType:
    """It reports the version of standard TensorRT that the toolchain was made for, since validators compare that."""
    alias = ModuleType("tensorrt")
    spec = importlib.machinery.ModuleSpec("tensorrt", None)
    vars(alias).update(__spec__=spec, __path__=[], __file__=__file__, __version__=version, splitcheck_alias=True)

    def lookup(name: str) -> Any:
        if name == "tensorrt":
            return alias
        if name == "tensorrt_rtx" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(real or _Names, name)

    vars(alias).update(__getattr__=lookup, get_plugin_registry=lambda: _Plugins((real or _Names).get_plugin_registry()))
    return alias


class _Plugins:
    """Validators ask for two plugins that every standard install has, in native libraries that are not loaded here."""

    def __init__(self, registry: Any) -> None:
        self._registry = registry

    def get_creator(self, name: str, *args: Any) -> Any:
        return _Names.Creator if name in ("ScatterAdd", "ScatterElements") else self._registry.get_creator(name, *args)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._registry, name)


def _of_class(instance: object, name: str) -> Any:
    return getattr(type(instance), name)


class _AnyName(type):
    """A class on which every public name exists, as another such class. Its instances have the same names."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        setattr(cls, name, made := _AnyName(name, (), {"__init__": lambda *_, **__: None, "__getattr__": _of_class}))
        return made


class _Names(metaclass=_AnyName):
    class Dims:
        MAX_DIMS = 8
