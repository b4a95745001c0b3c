"""Plain settings as the keywords of `compile()`: as objects, and as the Python that a user would type."""

import importlib
import json
import operator
from collections.abc import Mapping
from typing import Any

import torch

from splitcheck.graph.archive.names import overloads
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.settings import OPERATOR_LISTS

_DTYPE_SETTINGS = ("autocast_low_precision_type", "enabled_precisions")


def spelt_out(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With every overload of each operator, since `compile()` silently ignores one that is named without."""
    lists = {name: settings[name] for name in OPERATOR_LISTS if settings.get(name)}
    return {**settings, **{name: sorted({x for op in ops for x in overloads(op)}) for name, ops in lists.items()}}


def as_objects(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings with real types and enums. Operators stay names, which every release takes."""
    return {name: _as_object(name, value) for name, value in spelt_out(settings).items()}


def _as_object(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return {_as_object(name, item) for item in value}
    if name == "engine_capability":
        return importlib.import_module("torch_tensorrt").EngineCapability[value]
    return getattr(torch, value) if name in _DTYPE_SETTINGS and value else value


def with_real_operators(keywords: Mapping[str, Any], release: str) -> dict[str, Any]:
    """Before 2.15, autocast silently ignores an operator that is not given by its name."""
    lists = OPERATOR_LISTS if Hook.AUTOCAST_TAKES_OPERATORS.is_in(release) else ("torch_executed_ops",)
    return {name: set(map(_operator, value)) if name in lists and value else value for name, value in keywords.items()}


def _operator(name: str) -> Any:
    """The operator of this name. One that is not registered here stays a name."""
    try:
        return operator.attrgetter(name.removeprefix("torch."))(torch)
    except AttributeError:
        return name


def as_keyword(name: str, value: Any) -> str:
    return f"{name}={_as_python(name, value)}"


def _as_python(name: str, value: Any) -> str:
    if isinstance(value, list):
        return f"{{{', '.join(_as_python(name, item) for item in value)}}}" if value else "set()"
    if name == "engine_capability":
        return f"torch_tensorrt.EngineCapability.{value}"
    if name in _DTYPE_SETTINGS and value:
        return f"torch.{value}"
    return json.dumps(value) if isinstance(value, str) else repr(value)
