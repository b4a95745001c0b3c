"""A shortcut for importing torch, which asks `inspect` for the module that registers each operator."""

import inspect
import sys
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

from splitcheck.toolchain.patches.scoped import replaced

_SEARCH = inspect.getmodule


def modules_found_by_name() -> AbstractContextManager[None]:
    """`inspect` would look at the file of every imported module, each time."""
    return replaced(inspect, "getmodule", _module_of)


def _module_of(item: Any, *args: Any) -> ModuleType | None:
    if inspect.isframe(item):
        module = sys.modules.get(item.f_globals.get("__name__", ""))
        if getattr(module, "__file__", None) == item.f_code.co_filename:
            return module
    return _SEARCH(item, *args)
