"""The commands and their options."""

import difflib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

import splitcheck
from splitcheck.cli.streams import standard_streams
from splitcheck.core.commands import Command, command_options
from splitcheck.core.termination import unwinding_on_sigterm
from splitcheck.errors import OutOfResources, SplitcheckError, UsageError, brief
from splitcheck.report.human_text import printable

if TYPE_CHECKING:
    from splitcheck.cli.flags import Flags

Models = Annotated[list[str], Argument(metavar="MODEL.pt2...", help="Files written by torch.export.save.")]


def _root(version: Annotated[bool, Option("--version", help="Show the version.")] = False) -> None:
    """Audit where Torch-TensorRT splits an exported model, why, and what to change.

    `splitcheck MODEL.pt2 [OPTIONS]` is short for `splitcheck audit MODEL.pt2 [OPTIONS]`; see `splitcheck audit --help`.

    Exit codes: 0 passed, 1 a gate failed, 2 wrong usage, 3 could not do it.
    """
    if version:
        print(f"splitcheck {splitcheck.__version__}")
        raise typer.Exit


def audit(models: Models, flags: "Flags") -> None:
    """Count the engines under each policy, and explain each fallback."""
    _submit(models, flags)


def batch(
    config: Annotated[Path, Argument(metavar="AUDITS.yaml", help="The models, and a gate for each.")],
    flags: "Flags",
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Take the I-th of N parts of the list, counting from 1.")
    ] = None,
) -> None:
    """Audit the models of a YAML file. Options given here override it."""
    from splitcheck.cli import submit

    submit.config(config, shard, flags)


def merge(reports: Annotated[list[Path], Argument(metavar="REPORT.json...")], flags: "Flags") -> None:
    """Join JSON reports, such as shards, into one of any format."""
    from splitcheck.cli.output import deliver, destinations
    from splitcheck.runner.merge import merge

    where = destinations(flags.output, reports)
    deliver(merge(reports), where)


def diff(
    old: Annotated[str, Argument(metavar="OLD", help="A .pt2 file or a JSON report.")],
    new: Annotated[str, Argument(metavar="NEW", help="The same.")],
    flags: "Flags",
) -> None:
    """Show the cuts that were added, removed and moved. Fails where NEW is worse."""
    from splitcheck.cli import submit

    submit.sides(old, new, flags)


def build(models: Models, flags: "Flags") -> None:
    """Build every engine. With no GPU, TensorRT-RTX builds on the CPU."""
    _submit(models, flags, "build")


def verify(models: Models, flags: "Flags") -> None:
    """Check that the compiled model computes what yours does, by simulation on the CPU."""
    _submit(models, flags, "verify")


def time(models: Models, flags: "Flags") -> None:
    """Time eager against split against fused. Needs a GPU."""
    _submit(models, flags, "time")


def drift(
    models: Models,
    flags: "Flags",
    write_onnx: Annotated[Path | None, Option(metavar="FILE", help="Write a corrected copy of the ONNX file.")] = None,
) -> None:
    """Show what each resize does to the numbers."""
    if write_onnx and not flags.asked.get("onnx"):
        raise UsageError("--write-onnx needs --onnx.")
    _submit(models, flags, "drift", write_onnx)


def fix(
    model: Annotated[str, Argument(metavar="MODEL.pt2")],
    output: Annotated[Path, Option(metavar="OUT.pt2", help="Where to write the rewritten program.")],
    flags: "Flags",
    script: Annotated[
        Path | None, Option(metavar="FILE.py", help="Write the call as a program that needs no splitcheck.")
    ] = None,
) -> None:
    """Rewrite the model, and find the compile() call with which it fuses and agrees."""
    from splitcheck.cli import submit

    submit.models([model], flags, command_options("fix"), output, script)


def explain(reason: Annotated[str | None, Argument(metavar="[REASON|RULE|TOPIC]")] = None) -> None:
    """Say what a reason, a rule of `fix` or a term such as autocast means, or list them all."""
    from splitcheck.cli.explain import explanation
    from splitcheck.cli.output import show

    show(explanation(reason))


def doctor() -> None:
    """Show what is installed, and what can run here."""
    from splitcheck.cli.doctor import examine
    from splitcheck.cli.output import show

    blocks, healthy = examine()
    show(blocks)
    raise typer.Exit(0 if healthy else SplitcheckError.exit_code)


def _submit(models: list[str], flags: "Flags", command: Command | None = None, output: Path | None = None) -> None:
    from splitcheck.cli import submit

    submit.models(models, flags, command_options(command) if command else {}, output)


_WITH_FLAGS: list[Callable[..., None]] = [audit, fix, verify, diff, batch, merge, build, time, drift]
_COMMANDS: list[Callable[..., None]] = [*_WITH_FLAGS, explain, doctor]


class _Commands(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """Falls back to the audit for shell completion, which does not come through `_with_command`."""
        return super().resolve_command(ctx, args if args[0] in self.commands else ["audit", *args])


def _app(chosen: str | None) -> typer.Typer:
    """Only the chosen command gets its parameters: making the flags imports pydantic, which would slow --help."""
    app = typer.Typer(
        cls=_Commands,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_root)
    for command in _COMMANDS:
        if command.__name__ != chosen and "_SPLITCHECK_COMPLETE" not in os.environ:
            app.command(command.__name__, help=command.__doc__)(lambda: None)
        elif command in _WITH_FLAGS:
            from splitcheck.cli.flags import with_flags

            app.command()(with_flags(command))
        else:
            app.command()(command)
    return app


@unwinding_on_sigterm()
@standard_streams()
def main() -> None:
    try:
        arguments = _with_command(sys.argv[1:])
        _app(next(iter(arguments), None))(arguments, prog_name="splitcheck")
    except SplitcheckError as error:
        for line in str(error).split("\n"):
            print(f"splitcheck: {printable(line)}", file=sys.stderr)
        sys.exit(error.exit_code)
    except (Exception, OutOfResources) as error:  # Python would exit 1, which reads as a failed gate
        if {"--verbose", "-v"} & set(sys.argv):
            sys.excepthook(type(error), error, error.__traceback__)
        print(f"splitcheck failed: {printable(brief(error))}. Run with --verbose for the traceback.", file=sys.stderr)
        sys.exit(SplitcheckError.exit_code)


def _with_command(arguments: list[str]) -> list[str]:
    commands = [command.__name__ for command in _COMMANDS]
    first = next(iter(arguments), "--help")
    if first in (*commands, "-h", "--help", "--version", "--install-completion", "--show-completion"):
        return arguments
    if first.isalpha() and not Path(first).exists() and (close := difflib.get_close_matches(first, commands, 1, 0.7)):
        raise UsageError(f"There is no command or file '{first}'. Did you mean '{close[0]}'?")
    return ["audit", *arguments]
