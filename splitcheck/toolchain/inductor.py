"""Putting off the import of Inductor's code generator, which takes a tenth of an audit.

Torch-TensorRT borrows Inductor's updater of tensor metadata, which looks up one name in each of two modules that import
all the rest. Their placeholders stay for the life of the process, so this is for splitcheck's own processes alone.
"""

import importlib
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from torch.fx import GraphModule

_REINPLACE, _COMPILE_FX = "torch._inductor.fx_passes.reinplace", "torch._inductor.compile_fx"


def put_off() -> None:
    import torch._inductor.decomposition  # noqa: F401  # the part that defines operators, which a program may call

    # The updater compares nodes' targets with this function, and no node can call it before it is imported.
    _place(_REINPLACE, _generalized_scatter=object())
    _place(_COMPILE_FX, _get_subgraph_names=_subgraph_names)


def _subgraph_names(module: GraphModule, *args: Any, **kwargs: Any) -> Iterable[str]:
    if not any(isinstance(child, GraphModule) for child in module.children()):
        return ()
    return tuple(_real(_COMPILE_FX)._get_subgraph_names(module, *args, **kwargs))


class _Placeholder(ModuleType):
    """Any name but those that it was given is read from the real module."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # `inspect` asks every module for these
            raise AttributeError(name)
        return getattr(_real(self.__name__), name)


def _place(name: str, **given: Any) -> None:
    package, _, own_name = name.rpartition(".")
    parent = importlib.import_module(package)
    if name not in sys.modules:
        sys.modules[name] = vars(parent)[own_name] = placeholder = _Placeholder(name)
        vars(placeholder).update(given)


def _real(name: str) -> ModuleType:
    if isinstance(sys.modules.get(name), _Placeholder):
        del sys.modules[name]
    return importlib.import_module(name)
