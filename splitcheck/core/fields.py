"""What options are declared with. One field is a YAML key, a keyword in Python and, with a `Flag`, a flag."""

import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from splitcheck.core.reasons import CATALOGUE, parse_reason
from splitcheck.errors import UsageError, suggestion

T = TypeVar("T")
GATED = ("audit", "batch", "build", "verify", "time", "drift")
COMPARING = (*GATED, "diff")
EVERY_COMMAND = (*COMPARING, "fix")


@dataclass(frozen=True)
class Flag:
    """Makes a field a flag, with its docstring as help. A list or a mapping is repeatable, and a bool is a switch."""

    metavar: str | None = None
    commands: tuple[str, ...] = GATED
    names: tuple[str, ...] = ()
    """The flag's spellings, where they do not follow from the field's name."""


class Paths:
    """Marks a field that names files. In a config they are relative to it, and no report may replace them."""


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _empty(cls, data: Any) -> Any:
        return {} if data in (None, "") else data

    @classmethod
    def checked(cls, data: Mapping[str, Any] | None) -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise UsageError("\n".join(describe(problem, cls) for problem in error.errors())) from None

    @classmethod
    def marked(cls, kind: type[T]) -> dict[str, T]:
        """The fields that carry a mark of this kind, such as `Flag`."""
        fields = cls.model_fields.items()
        return {name: mark for name, field in fields for mark in field.metadata if isinstance(mark, kind)}

    @property
    def paths(self) -> list[str]:
        return [path for name in self.marked(Paths) for path in _as_list(getattr(self, name))]

    def with_paths(self, change: Callable[[str], str]) -> dict[str, Any]:
        """The values that were set, with each path changed."""
        values = self.model_dump(exclude_unset=True)
        for name in self.marked(Paths):
            if value := values.get(name):
                values[name] = list(map(change, value)) if isinstance(value, list) else change(value)
        return values


def describe(problem: ErrorDetails, root: type[BaseModel]) -> str:
    """A validation error in the user's terms."""
    keys = [part for part in problem["loc"] if isinstance(part, str)]
    name = keys[-1] if keys else "the top level"
    match problem["type"]:
        case "extra_forbidden":
            return f"Unknown key '{name}'.{suggestion(name, _keys_at(root, keys[:-1]))}"
        case "missing":
            return f"'{name}' is missing."
        case "value_error":
            return str(problem["ctx"]["error"])
        case "model_type" | "dict_type":
            return f"{name} must be a mapping of keys to values, such as `key: value`."
        case "less_than_equal" if name == "version":
            return f"This splitcheck reads config versions up to {problem['ctx']['le']}. Upgrade it."
    return f"{name}: {problem['msg'].partition(', unable')[0]}, not {str(problem['input'])[:60]!r}."


def _keys_at(model: type[BaseModel], keys: list[str]) -> list[str]:
    for key in keys:
        inner: Any = model.model_fields[key].annotation
        while typing.get_args(inner):
            inner = typing.get_args(inner)[0]
        model = inner
    return list(model.model_fields)


def parsed_by(parse: Callable[[Any], Any]) -> AfterValidator:
    """A function that raises `UsageError`, as a validator."""

    def validate(typed: Any) -> Any:
        try:
            return parse(typed)
        except UsageError as error:
            raise ValueError(str(error)) from None

    return AfterValidator(validate)


def _as_list(value: Any) -> Any:
    if isinstance(value, list | tuple | set):
        return list(value)
    return [] if value in (None, "") else [value]


def _split_at_commas(value: Any) -> Any:
    return [part for item in _as_list(value) for part in (item.split(",") if isinstance(item, str) else [item])]


def _operator(typed: str) -> str:
    name = typed.strip().removeprefix("torch.ops.").replace("::", ".")
    return name if "." in name else f"aten.{name}"


Many = Annotated[list[T], BeforeValidator(_as_list)]
"""A list, or a single value in place of one."""
Names = Annotated[list[T], BeforeValidator(_split_at_commas)]
"""The same, where commas separate names too."""
ByName = Annotated[dict[str, T], BeforeValidator(lambda value: value or {})]
Text = Annotated[str, Field(min_length=1)]
File = Annotated[Text, BeforeValidator(lambda path: str(path) if isinstance(path, PurePath) else path)]
ReasonCode = Annotated[str, parsed_by(parse_reason), Field(examples=list(CATALOGUE))]
Operator = Annotated[Text, AfterValidator(_operator)]
Share = Annotated[float, Field(ge=0, le=1)]
