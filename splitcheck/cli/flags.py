"""The options that several commands share, in groups."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option


def _many(name: str, metavar: str, text: str) -> Any:
    return Option(name, metavar=metavar, help=f"{text} Repeatable.", show_default=False)


Formats = Annotated[
    list[str] | None, _many("--format", "NAME[=FILE]", "terminal (the default), json, markdown, junit, github or html.")
]


@dataclass(frozen=True)
class Output:
    formats: Formats = None
    output: Annotated[list[Path] | None, _many("--output", "FILE", "Write the report here, not to stdout.")] = None


@dataclass(frozen=True)
class Compile:
    min_block_size: Annotated[
        int | None, Option(metavar="N", help="The fewest operators in an engine. Torch-TensorRT's default is 5.")
    ] = None
    settings: Annotated[list[str] | None, _many("--set", "KEY=VALUE", "Any other compile setting.")] = None
    imports: Annotated[
        list[str] | None, _many("--import", "MODULE", "A module or .py file with your operators and converters.")
    ] = None
    ranges: Annotated[
        list[str] | None,
        _many("--range", "INPUT:DIM=MIN,OPT,MAX", "A dynamic dimension's sizes, as torch_tensorrt.Input gives them."),
    ] = None
    allow_pickle: Annotated[bool, Option("--allow-pickle", help="Read pickles in the file. They can run code.")] = False
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", min=0.001, help="Give up on a model after this long.")
    ] = None
    verbose: Annotated[bool, Option("--verbose", "-v", help="Show upstream warnings, and tracebacks.")] = False


@dataclass(frozen=True)
class Gating:
    """The fields from `max_engines` on have the names of `gate.limits.Limits`."""

    policies: Annotated[
        list[str] | None,
        _many(
            "--policy",
            "POLICY",
            "stock, off, default, all, matrix, or antialias=off|default|all,uint8=off|on. "
            "The gate covers those named, or else stock.",
        ),
    ] = None
    jobs: Annotated[int | None, Option("--jobs", "-j", metavar="N", min=1, help="Models to work on at once.")] = None
    waive: Annotated[
        list[str] | None, _many("--waive", "WHAT=NOTE", "Excuse a reason or an operator, and say why.")
    ] = None
    update_baseline: Annotated[bool, Option("--update-baseline", help="Record this run in the baseline.")] = False
    max_engines: Annotated[int | None, Option(metavar="N", help="Fail on more engines.")] = None
    max_torch_segments: Annotated[int | None, Option(metavar="N", help="Fail on more PyTorch segments.")] = None
    min_engine_share: Annotated[
        float | None, Option(metavar="0..1", help="Fail on a smaller share of operators in engines.")
    ] = None
    deny: Annotated[list[str] | None, _many("--deny", "REASON", "Fail on a fallback with this reason.")] = None
    deny_ops: Annotated[list[str] | None, _many("--deny-op", "OP", "Fail if this operator runs in PyTorch.")] = None
    baseline: Annotated[str | None, Option(metavar="FILE", help="Fail on anything worse than this file records.")] = (
        None
    )
    require_build: Annotated[
        bool | None, Option("--require-build", help="Build the engines, and fail if one does not build.")
    ] = None


@dataclass(frozen=True)
class Values:
    inputs: Annotated[
        str | None,
        Option(metavar="FILE", help="The model's inputs (.pt, .npy or .npz). Else the file's samples, or seeded ones."),
    ] = None
    sizes: Annotated[list[str] | None, _many("--size", "INPUT:DIM=N", "The size of a dynamic dimension.")] = None
    seed: Annotated[int | None, Option(metavar="N", help="Seeds the data that is made up.")] = None


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer the fields of each group that the command takes, and hands the command the groups."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in parameters.items() if dataclasses.is_dataclass(each.annotation)
    }
    flat = [each for name, each in parameters.items() if name not in groups]
    flat += [each for group in groups.values() for each in inspect.signature(group).parameters.values()]

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        made = {
            name: group(**{each.name: given.pop(each.name) for each in dataclasses.fields(group)})
            for name, group in groups.items()
        }
        command(**given, **made)

    wrapper.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {each.name: each.annotation for each in flat}
    return wrapper
