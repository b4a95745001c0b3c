"""Checking compile settings against the signature of the toolchain's own `compile()`, without importing it."""

import ast
import enum
import functools
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, TypeAdapter, ValidationError

from splitcheck.core.dtypes import DTYPES, dtype_name
from splitcheck.core.location import Location
from splitcheck.errors import UsageError, suggestion
from splitcheck.toolchain.install.hooks import moved

OPERATOR_LISTS = ("torch_executed_ops", "autocast_excluded_ops")
PRECISION_SETTINGS = ("enable_autocast", "autocast_low_precision_type", "enabled_precisions")
"""What --precision is short for, in one release or another."""
_NOT_SETTINGS = {
    "dryrun": "splitcheck predicts the real compile, which the dry run does not",
    **dict.fromkeys(["inputs", "arg_inputs", "kwarg_inputs"], "the inputs come from the exported program"),
    "device": "the device comes from the exported program. To move a CPU export, use --device cuda",
    "target_compute_capabilities": "use --target rtx-turing, or `splitcheck build --compute-capability`",
}
_REPLACEMENTS = {
    "enabled_precisions": "From 2.13, export a .half() model, or set enable_autocast and autocast_low_precision_type",
    "use_explicit_typing": "From 2.13, every network is strongly typed, so leave it out",
    "(enable_)?autocast.*": "Autocast came with 2.10, and grew in 2.15. Before that, set enabled_precisions",
    "truncate_long_and_double": "truncate_double replaced it",
    "refit|make_refittable": "immutable_weights=False replaced it",
    "runtime_cache_path|dynamic_shapes_kernel_.*": "Only 2.12 has it. From 2.13 it is a setting of the runtime",
    "convert_antialiased_resize": "It came with 2.15. Before that, `splitcheck fix` fuses the resize",
    "debug": "torch_tensorrt.dynamo.Debugger replaced it. Here, use --verbose",
}
"""For a release that lacks a setting, by a pattern of its name."""
BARE_ENGINE = "convert_exported_program_to_serialized_trt_engine"
_WORDS = {"true": True, "false": False, "none": None, "null": None}


_SPECIAL_TYPES: dict[str, Any] = {
    "convert_antialiased_resize": bool | None,
    "enabled_precisions": list[Annotated[Literal[*DTYPES], BeforeValidator(dtype_name)]],  # type: ignore[valid-type]
    "autocast_low_precision_type": Annotated[Literal["float16", "bfloat16"], BeforeValidator(dtype_name)] | None,
}
_TYPES: dict[str, Any] = {
    **{"bool": bool, "int": int, "float": float, "str": str, "None": None, "Target": str},
    "EngineCapability": Literal["STANDARD", "SAFETY", "DLA_STANDALONE"],
}


def check_settings(settings: Mapping[str, Any], precision: str | None, toolchain: Location) -> dict[str, Any]:
    """The settings as plain data of the right types, with those that `precision` is short for."""
    checked = dict(check_setting(name, value, toolchain) for name, value in settings.items())
    if precision is None:
        return checked
    for name, value in _implied_by(precision, toolchain).items():
        if checked.setdefault(name, value) != value:
            raise UsageError(f"--precision {precision} sets {name} to {value}, and it is set to {checked[name]}.")
    return checked


def _implied_by(precision: str, toolchain: Location) -> dict[str, Any]:
    if "enable_autocast" in signature(toolchain):
        return {"enable_autocast": True, "autocast_low_precision_type": precision}
    return {"enabled_precisions": sorted([precision, "float32"])}


def without_precision(settings: Mapping[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """The --precision that the settings amount to, if any, and the settings that it does not stand for."""
    named = set(settings.get("enabled_precisions") or ()) - {"float32"}
    if settings.get("enable_autocast"):
        named.add(settings.get("autocast_low_precision_type"))
    if named not in ({"float16"}, {"bfloat16"}):
        return None, dict(settings)
    return named.pop(), {name: value for name, value in settings.items() if name not in PRECISION_SETTINGS}


def check_setting(typed: str, value: Any, toolchain: Location) -> tuple[str, Any]:
    """The setting's own spelling, and its value as plain data of the right type."""
    name = typed.strip().lower().replace("-", "_")
    known = signature(toolchain)
    if name in _NOT_SETTINGS:
        raise UsageError(f"The setting '{name}' cannot be set: {_NOT_SETTINGS[name]}.")
    if name not in known:
        raise UsageError(
            f"Unknown compile setting '{typed}' in Torch-TensorRT {toolchain.version}.{_hint(name, known)}"
        )
    kind = _SPECIAL_TYPES.get(name) or _type(known[name])
    for reading in _readings(value):
        try:
            checked = TypeAdapter(kind).validate_python(reading)
        except ValidationError:
            continue
        if isinstance(checked, bool) or not isinstance(reading, bool):  # pydantic would read true as 1
            return name, _normalised(name, checked)
    raise UsageError(f"The setting '{name}' takes {_expected(name, known[name])}, and {value!r} is not one.")


def _hint(name: str, known: Iterable[str]) -> str:
    nearest = suggestion(name, known)
    replacement = next((text for pattern, text in _REPLACEMENTS.items() if re.fullmatch(pattern, name)), None)
    if replacement and not (name.startswith("autocast") and nearest):
        return f" {replacement}."
    return nearest or " The settings are the keywords of torch_tensorrt.dynamo.compile."


def _readings(value: Any) -> list[Any]:
    """The plain values that text or a Python object may stand for, the likeliest first."""
    if isinstance(value, list | tuple | set | frozenset):
        return [[_as_text(item) for item in value]]
    if isinstance(value, bool | int | float | None):
        return [value]
    text = _as_text(value)
    literal = re.fullmatch(r"\{(.*)\}|\[((?:torch\.|b?float|half|['\"]).*)\]", text)  # a set or list as Python has it
    listed = text
    if literal:
        listed = literal[1] or literal[2] or ""
    items = listed.split(",")
    return [_WORDS.get(text.lower(), text), text, [item.strip(" '\"") for item in items if item.strip()]]


def _as_text(value: Any) -> str:
    if isinstance(value, enum.Enum):
        return value.name
    if callable(value):  # an operator
        from torch.fx.node import _get_qualified_name

        return _get_qualified_name(value)
    return str(value)


def _normalised(name: str, value: Any) -> Any:
    if name == "min_block_size" and value < 1:
        raise UsageError(f"min_block_size must be 1 or more, not {value}.")
    if not isinstance(value, list):
        return value
    return sorted(set(map(qualified, value) if name in OPERATOR_LISTS else value))


def qualified(op: str) -> str:
    """`aten.add.Tensor` as Torch-TensorRT spells it. It silently ignores any other spelling."""
    op = op.replace("::", ".")
    if op.startswith(("torch.", "_operator.", "math.")):
        return op
    if "." in op:
        return f"torch.ops.{op}"
    return f"torch.ops.aten.{op}"


def _expected(name: str, annotation: ast.expr) -> str:
    if name == "enabled_precisions":
        return f"one or more of {', '.join(DTYPES)}"
    if name == "autocast_low_precision_type":
        return "float16 or bfloat16"
    if _type(annotation) is type(None):
        return "an object that a report cannot record, so here it takes only None"
    written = ast.unparse(annotation)
    if "bool" in written:
        return f"{written} (for example, {name}=True)"
    if re.search(r"\bint\b", written):
        return f"{written} (for example, {name}=1)"
    return written


def signature(toolchain: Location) -> dict[str, ast.expr]:
    """The annotation of each keyword of `compile()`. It also accepts, and ignores, the one that bare engines need."""
    of_engines = keywords_of(BARE_ENGINE, toolchain).items()
    return keywords_of("compile", toolchain) | {
        name: kind for name, kind in of_engines if name == "lift_mutable_buffers"
    }


@functools.cache
def keywords_of(function: str, toolchain: Location) -> dict[str, ast.expr]:
    """For `compile`, `save` or the function that makes a bare engine: each keyword, with its annotation."""
    module = "_compile.py" if function == "save" else "dynamo/_compiler.py"
    tree = ast.parse((toolchain.package / module).read_text("utf-8"))
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name == function:
            return {keyword.arg: keyword.annotation for keyword in node.args.kwonlyargs if keyword.annotation}
    raise moved(f"the function {function} of Torch-TensorRT")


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
