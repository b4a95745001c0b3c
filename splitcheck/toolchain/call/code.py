"""Python as a tree, which can be run here or printed."""

import functools
import importlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_INDENT = "    "


@dataclass(frozen=True)
class Name:
    """A variable, or a dotted name in torch or Torch-TensorRT."""

    path: str


@dataclass(frozen=True)
class Invocation:
    function: str
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    here: Mapping[str, Any] = field(default_factory=dict)
    """Keywords that are added on this machine, where they spare it a GPU or memory. They change no answer."""


def evaluate(code: Any, variables: Mapping[str, Any]) -> Any:
    if isinstance(code, Name):
        return _resolve(code.path, variables)
    if isinstance(code, Invocation):
        kwargs = evaluate({**code.kwargs, **code.here}, variables)
        return _resolve(code.function, variables)(*evaluate(code.args, variables), **kwargs)
    if isinstance(code, Mapping):
        return {key: evaluate(value, variables) for key, value in code.items()}
    if isinstance(code, list | tuple | set):
        return _plain_type(code)(evaluate(item, variables) for item in code)
    return code


def _resolve(path: str, variables: Mapping[str, Any]) -> Any:
    root, *attributes = path.split(".")
    start = variables[root] if root in variables else importlib.import_module(root)
    return functools.reduce(getattr, attributes, start)


def _plain_type(items: Any) -> Any:
    return next(kind for kind in (list, tuple, set) if isinstance(items, kind))


def as_text(code: Any) -> str:
    """On one line. Python reads every value back as it was."""
    if isinstance(code, Name):
        return code.path
    if isinstance(code, Invocation):
        return f"{code.function}({', '.join(_arguments(code))})"
    if isinstance(code, Mapping):
        return "{" + ", ".join(f"{as_text(key)}: {as_text(value)}" for key, value in code.items()) + "}"
    if isinstance(code, list | tuple | set):
        return _collection(code)
    if isinstance(code, float) and not math.isfinite(code):
        return f'float("{code}")'
    if isinstance(code, str) and '"' not in code and "'" not in code:
        return f'"{repr(code)[1:-1]}"'
    return repr(code)


def as_statement(call: Invocation, target: str | None = None) -> str:
    """With one argument on each line."""
    start = f"{target} = {call.function}(" if target else f"{call.function}("
    return "\n".join([start, *(f"{_INDENT}{argument}," for argument in _arguments(call)), ")"])


def _arguments(call: Invocation) -> list[str]:
    return [*map(as_text, call.args), *(f"{name}={as_text(value)}" for name, value in call.kwargs.items())]


def _collection(items: list[Any] | tuple[Any, ...] | set[Any]) -> str:
    texts = list(map(as_text, items))
    if isinstance(items, set):
        if items:
            return "{" + ", ".join(sorted(texts)) + "}"
        return "set()"
    if isinstance(items, list):
        return f"[{', '.join(texts)}]"
    if len(texts) == 1:
        return f"({texts[0]},)"
    return f"({', '.join(texts)})"
