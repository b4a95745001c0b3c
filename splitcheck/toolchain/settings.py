"""Checking compile settings against the signature of the toolchain's own `compile()`, without importing it."""

import ast
import functools
import json
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from splitcheck.errors import UsageError, suggestion
from splitcheck.location import Location
from splitcheck.toolchain.scoped import moved

_NOT_SETTINGS = {
    "dryrun": "splitcheck predicts the real compile, which the dry run does not",
    **dict.fromkeys(["arg_inputs", "kwarg_inputs"], "the inputs come from the exported program"),
    "device": "the device comes from the exported program",
    "target_compute_capabilities": "use --target rtx-turing, or `splitcheck build --compute-capability`",
}
_TYPES: dict[str, Any] = {
    **{"bool": bool, "int": int, "float": float, "str": str, "None": None, "Target": str},
    "EngineCapability": Literal["STANDARD", "SAFETY", "DLA_STANDALONE"],
    "torch.dtype": Literal["float16", "bfloat16"],
}
OPERATOR_LISTS = ("torch_executed_ops", "autocast_excluded_ops")


def check_settings(settings: Mapping[str, Any], toolchain: Location) -> dict[str, Any]:
    return dict(check_setting(name, value, toolchain) for name, value in settings.items())


def check_setting(typed: str, value: Any, toolchain: Location) -> tuple[str, Any]:
    """The setting's own spelling, and its value as plain data of the right type."""
    name, known = typed.strip().lower().replace("-", "_"), _signature(toolchain)
    if name in _NOT_SETTINGS:
        raise UsageError(f"The setting '{name}' cannot be set: {_NOT_SETTINGS[name]}.")
    if name not in known:
        hint = suggestion(name, known) or " The settings are the keywords of torch_tensorrt.dynamo.compile."
        raise UsageError(f"Unknown compile setting '{typed}' in Torch-TensorRT {toolchain.version}.{hint}")
    kind = _type(known[name])
    if name == "convert_antialiased_resize":
        kind = bool | None
    if isinstance(value, str) and value.lower() in ("none", "null"):
        candidates: list[Any] = [None, value]
    elif isinstance(value, str):
        candidates = [_BOOLEANS.get(value.lower(), value), value, [part.strip() for part in value.split(",")]]
    elif isinstance(value, list | tuple | set | frozenset):
        candidates = [list(map(str, value))]
    else:
        candidates = [value]
    for candidate in candidates:
        try:
            checked = TypeAdapter(kind).validate_python(candidate)
        except ValidationError:
            continue
        if isinstance(candidate, bool) and not isinstance(checked, bool):  # pydantic would read true as 1
            continue
        if name == "min_block_size" and checked < 1:
            raise UsageError(f"min_block_size must be 1 or more, not {checked}.")
        return name, sorted(map(qualified, checked)) if name in OPERATOR_LISTS and checked else checked
    raise UsageError(
        f"The setting '{name}' takes {ast.unparse(known[name])}, and {value!r} is not one.{_example(name, kind)}"
    )


def qualified(op: str) -> str:
    """`aten.add.Tensor` as Torch-TensorRT spells it. It silently ignores any other spelling."""
    op = op.replace("::", ".")
    return (
        op
        if op.startswith(("torch.", "_operator.", "math."))
        else f"torch.ops.{op}"
        if "." in op
        else f"torch.ops.aten.{op}"
    )


_BOOLEANS = {"true": True, "false": False}


def _example(name: str, kind: Any) -> str:
    for value in (True, 1):
        try:
            if type(TypeAdapter(kind).validate_python(value)) is type(value):
                return f" For example: {name}={value}"
        except ValidationError:
            continue
    return ""


@functools.cache
def _signature(toolchain: Location) -> dict[str, ast.expr]:
    tree = ast.parse((toolchain.package / "dynamo" / "_compiler.py").read_text("utf-8"))
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name == "compile":
            return {each.arg: each.annotation for each in node.args.kwonlyargs if each.annotation}
    raise moved("torch_tensorrt.dynamo.compile")


def _type(annotation: ast.expr) -> Any:
    """The part of a type that plain data can have. A setting that takes only objects is left with None."""
    match annotation:
        case ast.Subscript(value=ast.Name(id="Optional"), slice=inner):
            return _any_of([_type(inner), None])
        case ast.Subscript(value=ast.Name(id="Union"), slice=ast.Tuple(elts=parts)):
            return _any_of([_type(part) for part in parts])
        case ast.BinOp(left=left, right=right):
            return _any_of([_type(left), _type(right)])
        case ast.Subscript(value=ast.Name(id="Collection" | "List" | "Set" | "Sequence" | "list" | "set"), slice=inner):
            return list[_type(inner)]  # type: ignore[misc]
    return _TYPES.get(ast.unparse(annotation))


def _any_of(kinds: list[Any]) -> Any:
    return functools.reduce(lambda a, b: a | b, [type(None) if kind is None else kind for kind in kinds])


def excluding(settings: Mapping[str, Any], operators: Iterable[str]) -> list[str]:
    """The value of `torch_executed_ops` that keeps these operators in PyTorch too."""
    return sorted({*(settings.get("torch_executed_ops") or ()), *map(qualified, operators)})


def as_keyword(name: str, value: Any) -> str:
    """As the user would type it in a call of `compile()`."""
    if isinstance(value, list):
        return f"{name}={{{', '.join(map(json.dumps, value))}}}"
    return f"{name}={json.dumps(value) if isinstance(value, str) else value}"
