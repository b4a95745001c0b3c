"""The flags of a command, made from the fields that carry a `Flag` for it."""

import functools
import inspect
import shlex
import sys
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Option

from splitcheck.core.fields import COMPARING, EVERY_COMMAND, Flag, Many, Section
from splitcheck.core.jobs import Job, Toolchains
from splitcheck.errors import UsageError
from splitcheck.gate.limits import Limits
from splitcheck.runner.options import RunOptions


class _Settings(Section):
    """Compile settings that have a flag of their own."""

    min_block_size: Annotated[int | None, Flag("N", EVERY_COMMAND)] = None
    """The fewest operators in an engine. Torch-TensorRT's default is 5."""


class Delivery(Section):
    formats: Annotated[Many[str], Flag("NAME[=FILE]", (*EVERY_COMMAND, "merge"), ("--format",))] = []
    """terminal (the default), json, markdown, junit, github or html."""
    files: Annotated[Many[str], Flag("FILE", (*COMPARING, "merge"), ("--output",))] = []
    """Write the report here, not to stdout."""


@dataclass(frozen=True)
class Flags:
    asked: dict[str, Any]
    """For every model, under the keys of a config."""
    run: RunOptions
    output: Delivery


_SECTIONS: tuple[type[Section], ...] = (_Settings, Job, Toolchains, Limits, RunOptions, Delivery)


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer the flags in place of the command's `flags` parameter, and gathers them into that."""
    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "flags"]
    shared = [
        _parameter(section, name, flag)
        for section in _SECTIONS
        for name, flag in section.marked(Flag).items()
        if command.__name__ in flag.commands
    ]

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        typed = {parameter.name: given.pop(parameter.name) for parameter in shared}
        command(**given, flags=_gathered({name: value for name, value in typed.items() if value is not None}))

    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *shared)]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _parameter(section: type[Section], name: str, flag: Flag) -> inspect.Parameter:
    """The typer parameter for one field. Its value stays text, as in YAML, until the field reads it."""
    field = section.model_fields[name]
    text = " ".join(str(field.description).split())
    kind: Any = bool if field.annotation is bool else str
    if typing.get_origin(field.annotation) in (list, dict):
        kind = list[str]
        text = f"{text} Repeatable."
    annotation = Annotated[kind | None, Option(*_names(name, flag), metavar=flag.metavar, help=text)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _names(name: str, flag: Flag) -> tuple[str, ...]:
    return flag.names or (f"--{name.replace('_', '-')}",)


def _gathered(typed: dict[str, Any]) -> Flags:
    asked = _values(Job, typed) | _values(Toolchains, typed) | {"gate": _values(Limits, typed)}
    asked["settings"] = asked.get("settings", {}) | _values(_Settings, typed)
    record_command = shlex.join(["splitcheck", *sys.argv[1:], "--update-baseline"])
    run = RunOptions.checked(_values(RunOptions, typed) | {"record_command": record_command})
    return Flags(asked, run, Delivery.checked(_values(Delivery, typed)))


def _values(section: type[Section], typed: dict[str, Any]) -> dict[str, Any]:
    values = {}
    for name, flag in section.marked(Flag).items():
        if name in typed:
            if typing.get_origin(section.model_fields[name].annotation) is dict:
                values[name] = dict(_pair(text, name, flag) for text in typed[name])
            else:
                values[name] = typed[name]
    return values


def _pair(typed: str, name: str, flag: Flag) -> tuple[str, str]:
    key, equals, value = typed.partition("=")
    if not equals:
        raise UsageError(f"{_names(name, flag)[0]} takes {flag.metavar}, and '{typed}' has no '='.")
    return key.strip(), value.strip()
