"""Plain settings as the keywords of `compile()`."""

import operator
from collections.abc import Mapping
from typing import Any

import torch

from splitcheck.graph.archive.names import overloads
from splitcheck.toolchain.call.code import Name, as_text, evaluate
from splitcheck.toolchain.install.settings import OPERATOR_LISTS

_DTYPE_SETTINGS = ("autocast_low_precision_type", "enabled_precisions")


def spelt_out(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With every overload of each operator, since `compile()` silently ignores one that is named without."""
    lists = {name: settings[name] for name in OPERATOR_LISTS if settings.get(name)}
    return {**settings, **{name: sorted({x for op in ops for x in overloads(op)}) for name, ops in lists.items()}}


def as_code(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings with real types and enums. Operators stay names, which every release takes."""
    return {name: _as_code(name, value) for name, value in spelt_out(settings).items()}


def as_keywords(settings: Mapping[str, Any]) -> str:
    """As a user would type them."""
    return ", ".join(f"{name}={as_text(value)}" for name, value in as_code(settings).items())


def _as_code(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return {_as_code(name, item) for item in value}
    if name == "engine_capability":
        return Name(f"torch_tensorrt.EngineCapability.{value}")
    if name in _DTYPE_SETTINGS and value:
        return Name(f"torch.{value}")
    return value


def with_real_operators(settings: Mapping[str, Any]) -> dict[str, Any]:
    """For the Python API."""
    keywords: dict[str, Any] = evaluate(as_code(settings), {})
    if names := keywords.get("torch_executed_ops"):
        keywords["torch_executed_ops"] = set(map(_operator, names))
    return keywords


def _operator(name: str) -> Any:
    """The operator of this name. One that is not registered here stays a name."""
    try:
        return operator.attrgetter(name.removeprefix("torch."))(torch)
    except AttributeError:
        return name
