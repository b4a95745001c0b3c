"""From the archive's JSON to torch's schema classes, checking every value on the way.

A string must be a plain identifier unless a rule below says otherwise, so a field that a later torch adds is held to
the strictest rule.
"""

import dataclasses
import enum
import functools
import re
import types
import typing
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch._export.serde import schema
from torch._export.serde.union import _Union

from splitcheck.errors import SplitcheckError
from splitcheck.graph.archive import bounds, text_rules

T = TypeVar("T")
Reader = Callable[[Any, int], Any]
TextRule = Callable[[str], str]

_KEPT_METADATA = ("stack_trace", "nn_module_stack", "torch_fn", "custom")  # the others name objects to look up
_TEXT_RULES: dict[str, TextRule] = {
    "expr_str": text_rules.size_expression,
    **dict.fromkeys(
        ["parameter_name", "buffer_name", "tensor_constant_name", "custom_obj_name", "fqn", "config"],
        text_rules.attribute_path,
    ),
    # Only ever data, or checked by operators.py and specs.py.
    **dict.fromkeys(
        ["target", "as_operator", "as_string", "as_strings", "in_spec", "out_spec", "metadata", "class_fqn"], str
    ),
    **dict.fromkeys(
        ["path_name", "torch_version", "guards_code", "range_constraints", "treespec_namedtuple_fields"], str
    ),
}


def read_program(data: Any) -> schema.ExportedProgram:
    _check_version(data)
    if _count_nodes(data.get("graph_module")) > bounds.NODES:
        raise bounds.over("nodes", bounds.NODES)
    try:
        program = read(schema.ExportedProgram, data)
    except _Mismatch as error:
        if data["schema_version"].get("minor", 0) > schema.SCHEMA_VERSION[1]:
            raise _version_error(data, newer=True) from error
        raise
    program.guards_code = []  # Python source; the guards node is rebuilt from the input shapes
    for symbol in program.range_constraints:
        if re.match(r"(u|zuf)\d{8}", symbol):  # torch counts up to the number
            raise bounds.unsafe("the symbol", symbol)
    for spec in program.graph_module.signature.input_specs:
        if spec.type == "constant_input" and spec.constant_input.value.type == "as_string":
            text_rules.quotable(spec.constant_input.value.as_string)
    for argument in program.graph_module.graph.inputs:
        if argument.type == "as_string":
            text_rules.quotable(argument.as_string)
    return program


def read(cls: type[T], data: Any) -> T:
    return typing.cast(T, _read_object(cls, data, 0))


class _Mismatch(SplitcheckError):
    def __init__(self, expected: str, found: Any) -> None:
        super().__init__(str(bounds.damaged(f"found {str(found)[:60]!r} where {expected} belongs")))


def _count_nodes(graph_module: Any) -> int:
    """The nodes of the main graph, before any is converted. operators.py counts those in branches."""
    match graph_module:
        case {"graph": {"nodes": list(nodes)}}:
            return len(nodes)
    return 0


def _check_version(data: Any) -> None:
    match data:
        case {"schema_version": {"major": int(major), "minor": int()}}:
            if major != schema.SCHEMA_VERSION[0]:
                raise _version_error(data, newer=major > schema.SCHEMA_VERSION[0])
        case _:
            raise bounds.damaged("the program has no schema version")


def _version_error(data: Any, newer: bool) -> SplitcheckError:
    theirs = data["schema_version"]
    ours = ".".join(map(str, schema.SCHEMA_VERSION))
    if newer:
        way_out = "Install the torch that saved it, or a newer one."
    else:
        way_out = "Export it again with a newer torch."
    return SplitcheckError(
        f"The file has {'a newer' if newer else 'an older'} schema ({theirs['major']}.{theirs['minor']}, from torch "
        f"{str(data.get('torch_version'))[:30]}) than torch {torch.__version__} reads ({ours}). {way_out}"
    )


@functools.cache
def _reader(hint: Any, rule: TextRule) -> Reader:
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        present = _reader(arguments[0], rule)
        return lambda data, depth: None if data is None else present(data, depth)
    if origin is list:
        item = _reader(arguments[0], rule)
        return lambda data, depth: [item(member, depth + 1) for member in _expect(data, list)]
    if origin is dict:
        item = _reader(arguments[1], rule)
        return lambda data, depth: {rule(key): item(member, depth + 1) for key, member in _expect(data, dict).items()}
    if hint is str:
        return lambda data, _: rule(_expect(data, str))
    if hint is float:  # infinities and NaN are written as strings
        return lambda data, _: float(data if data in ("Infinity", "-Infinity", "NaN") else _expect(data, float | int))
    if dataclasses.is_dataclass(hint):
        return functools.partial(_read_object, hint)
    if isinstance(hint, enum.EnumMeta):
        known = {member.value for member in list[Any](hint)}
        return lambda data, _: data if _expect(data, int) in known else _expect(data, hint)
    return lambda data, _: _expect(data, int)  # int or bool


def _expect(data: Any, kind: Any) -> Any:
    if not isinstance(data, kind):
        raise _Mismatch(getattr(kind, "__name__", "a number"), data)
    return data


@functools.cache
def _field_readers(cls: type) -> dict[str, Reader]:
    hints = typing.get_type_hints(cls, vars(schema))
    return {
        field.name: _reader(hints[field.name], _TEXT_RULES.get(field.name, text_rules.identifier))
        for field in dataclasses.fields(cls)
    }


def _read_object(cls: Any, data: Any, depth: int) -> Any:
    if depth > bounds.NESTING:
        raise bounds.over("levels of nesting", bounds.NESTING)
    readers = _field_readers(cls)
    fields = {name: readers[name](member, depth + 1) for name, member in _expect(data, dict).items() if name in readers}
    if "metadata" in fields:
        fields["metadata"] = {key: text for key, text in fields["metadata"].items() if key in _KEPT_METADATA}
    try:
        if issubclass(cls, _Union):
            return cls.create(**fields)
        return cls(**fields)
    except (TypeError, AssertionError):
        raise _Mismatch(f"a whole {cls.__name__}", data) from None
