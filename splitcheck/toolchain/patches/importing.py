"""Importing Torch-TensorRT where TensorRT or a GPU is missing.

The import needs a module named `tensorrt`. Partitioning reads only its types and enums, so with no GPU that name is
given to TensorRT-RTX's bindings, which can also build, or else to a placeholder. What its native libraries would add to
a standard install is claimed in their absence. All this stays for the life of the process, as Torch-TensorRT holds on
to it.
"""

import functools
import importlib.machinery
import importlib.metadata
import importlib.util
import os
import sys
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn
from unittest import mock

from packaging.version import Version

from splitcheck.core.libraries import DoesNotLoad
from splitcheck.core.location import Location
from splitcheck.core.releases import minor
from splitcheck.errors import SplitcheckError, brief
from splitcheck.toolchain.install import hooks, machine
from splitcheck.toolchain.install.hooks import Hook, original
from splitcheck.toolchain.install.locate import INSTALL_APART, is_installed, torch_version
from splitcheck.toolchain.install.upstream import IMPORTED, loaded
from splitcheck.toolchain.patches.scoped import replaced
from splitcheck.toolchain.quiet import collector_paused

_NOT_IN_RTX = ("IAlgorithmSelector", "IInt8Calibrator", "CalibrationAlgoType", "QuantizationFlag")
"""Releases up to 2.11 name these as they are imported."""


class LacksHere(SplitcheckError):
    """A converter needs something that the user's install has, and this one does not."""


def load(location: Location) -> None:
    """Imports the toolchain, unless it is there already. A process can hold only one."""
    if "torch_tensorrt" not in sys.modules:
        try:
            _import(location)
        except DoesNotLoad:
            raise
        except Exception as error:
            raise SplitcheckError(
                f"Torch-TensorRT {location.version} does not import ({brief(error)}). {_way_out(location)}"
            ) from error
        IMPORTED.append(location)
    if loaded() != location:
        raise SplitcheckError(f"Another Torch-TensorRT than {location.package} is already imported in this process.")
    hooks.check(location.version)


def _way_out(location: Location) -> str:
    made_for = "{}.{}".format(*minor(location.version))
    if minor(torch_version()) != minor(made_for):
        return f"It is made for torch {made_for}, and this is {torch_version()}. {INSTALL_APART}"
    return INSTALL_APART


def _import(location: Location) -> None:
    with collector_paused(), ExitStack() as stack:
        import torch  # noqa: F401  # it loads the CUDA libraries that TensorRT links to

        from splitcheck.toolchain.patches import absent_gpu

        is_native = is_installed(location) and not machine.missing_to_run_engines(location)
        if not is_native:
            if not machine.uses_standard_tensorrt(location):
                _stand_in_for_tensorrt(location)
            _claim_plugins(sys.modules["tensorrt"])
            # The native libraries need TensorRT's. Where their files seem absent, it runs in its Python-only mode.
            stack.enter_context(replaced(os.path, "isfile", functools.partial(_is_file, os.path.isfile)))
            # It scans every installed distribution, which is slow, to see if it was installed as torch-tensorrt-rtx.
            stack.enter_context(replaced(importlib.metadata, "packages_distributions", dict))
            stack.enter_context(mock.patch.dict(os.environ, USE_TRT_RTX="false"))  # how 2.9 is told
        if sys.platform == "linux":
            import pwd

            stack.enter_context(replaced(pwd, "getpwuid", functools.partial(_user, pwd.getpwuid)))
        absent_gpu.complete_cpu_build()
        stack.enter_context(absent_gpu.answered_for(location))
        _import_from(location, not is_native)


def _stand_in_for_tensorrt(location: Location) -> None:
    """Standard TensorRT's bindings are hidden, since Torch-TensorRT would import them beside TensorRT-RTX's."""
    modules: dict[str, ModuleType | None] = sys.modules  # type: ignore[assignment]
    modules.setdefault("tensorrt_bindings", None)
    modules["tensorrt"] = _alias(machine.bindings_for(location), _tensorrt_version(location))


def _tensorrt_version(location: Location) -> str:
    """The version of TensorRT to claim. It has three parts, since validators compare prefixes such as "10.3."."""
    own = location.declared("__tensorrt_rtx_version__" if location.is_rtx else "__tensorrt_version__")
    version = location.tensorrt_version or own
    if version.count(".") == 1:
        return f"{version}.0"
    return version


def _user(look_up: Any, user_id: int) -> Any:
    """The import names a debug folder after the user, who in a container may have no passwd entry."""
    try:
        return look_up(user_id)
    except KeyError:
        import pwd

        return pwd.struct_passwd((f"uid_{user_id}", "", user_id, os.getgid(), "", "/", ""))


def _is_file(is_file: Any, path: Any) -> bool:
    return bool(is_file(path)) and not Path(os.fsdecode(path)).name.startswith(("libtorchtrt", "torchtrt"))


def _import_from(location: Location, native_libraries_missing: bool) -> None:
    spec = importlib.util.spec_from_file_location("torch_tensorrt", location.package / "__init__.py")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules["torch_tensorrt"] = module
    try:
        with _as_if_native(location) if native_libraries_missing else nullcontext():
            spec.loader.exec_module(module)
    except BaseException:
        for name in [name for name in sys.modules if name.partition(".")[0] == "torch_tensorrt"]:
            del sys.modules[name]
        raise


def _as_if_native(location: Location) -> AbstractContextManager[None]:
    """The converters for NCCL are registered if the native library says that it has NCCL, as the standard one does."""
    importlib.import_module("torch_tensorrt._TensorRTProxyModule")  # first, as in the package's own __init__
    if location.is_rtx:
        vars(sys.modules["tensorrt"])["_package_name"] = "tensorrt_rtx"  # all its rules for TensorRT-RTX read this
    utils = importlib.import_module("torch_tensorrt._utils")
    original(utils, "is_tensorrt_version_supported")
    vars(utils)["is_tensorrt_version_supported"] = _has_version
    if location.is_rtx or not Hook.COLLECTIVES.is_in(location.version):
        return nullcontext()
    return replaced(utils, "check_native_trt_collectives", lambda *_: True)


def _has_version(min_version: str) -> bool:
    """Torch-TensorRT's own test asks pip, which knows of another TensorRT than the toolchain's, or of none."""
    tensorrt = sys.modules["tensorrt"]
    return tensorrt._package_name == "tensorrt_rtx" or Version(tensorrt.__version__) >= Version(min_version)


def _alias(real: ModuleType | None, version: str) -> ModuleType:
    """It reports the version of TensorRT that the toolchain is to have, since validators compare that."""
    alias = ModuleType("tensorrt")
    spec = importlib.machinery.ModuleSpec("tensorrt", None)
    vars(alias).update(__spec__=spec, __path__=[], __file__=__file__, __version__=version, splitcheck_alias=True)

    def lookup(name: str) -> Any:
        if name == "tensorrt":
            return alias
        if name == "tensorrt_rtx" or name.startswith("_"):
            raise AttributeError(name)
        if real is None or (name in _NOT_IN_RTX and not hasattr(real, name)):
            return getattr(_Names, name)
        return getattr(real, name)

    vars(alias).update(__getattr__=lookup)
    return alias


def _claim_plugins(tensorrt: Any) -> None:
    registry = tensorrt.get_plugin_registry
    tensorrt.get_plugin_registry = lambda: _Plugins(registry())


class _Plugins:
    """Validators ask for two plugins that every standard install has, in native libraries that are not loaded here."""

    def __init__(self, registry: Any) -> None:
        self._registry = registry

    def get_creator(self, name: str, *args: Any) -> Any:
        found = self._registry.get_creator(name, *args)
        if found is None and name in ("ScatterAdd", "ScatterElements"):
            return _AbsentPlugin(name)
        return found

    def __getattr__(self, name: str) -> Any:
        return getattr(self._registry, name)


class _AbsentPlugin:
    def __init__(self, name: str) -> None:
        self._name = name

    def create_plugin(self, *_: Any) -> NoReturn:
        raise LacksHere(
            f"The {self._name} plugin comes with Torch-TensorRT's native libraries, which are not loaded here. "
            "Build on a GPU host with torch-tensorrt installed."
        )


def _of_class(instance: object, name: str) -> Any:
    return getattr(type(instance), name)


class _AnyName(type):
    """A class on which every public name exists, as another such class. Its instances have the same names."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        made = _AnyName(name, (), {"__init__": lambda *_, **__: None, "__getattr__": _of_class})
        setattr(cls, name, made)
        return made


class _Names(metaclass=_AnyName):
    class Dims:
        MAX_DIMS = 8
