"""Where each format goes, and sending it there."""

import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NoReturn

import typer

from splitcheck.cli.flags import Delivery
from splitcheck.cli.streams import streams_are_one, to_stdout
from splitcheck.core import files
from splitcheck.core.overwrite import REPORT, Kind, check_outputs
from splitcheck.errors import UsageError, suggestion
from splitcheck.render import terminal
from splitcheck.render.blocks import Block
from splitcheck.render.document import by_model, document
from splitcheck.render.formats import SUFFIXES, renderer
from splitcheck.render.sections.gate_blocks import emulated_pass, rule_of
from splitcheck.report import ModelReport, Report
from splitcheck.report.human_text import printable, title

Destinations = list[tuple[str, Path | None]]
"""Formats and their files. None is stdout."""
_NARROWEST = 40
_WIDEST = 110


def destinations(output: Delivery, reads: Sequence[Path], writes: Sequence[tuple[Path, Kind]] = ()) -> Destinations:
    """Each --output goes with the next --format that names no file. Checked before the work, which can be long."""
    paths = list(map(Path, output.files))
    found = []
    by_suffix = {suffix: name for name, suffix in SUFFIXES.items()}
    for typed in output.formats or [by_suffix.get(path.suffix.lower(), "terminal") for path in paths] or ["terminal"]:
        name, _, file = typed.partition("=")
        if name.lower() not in SUFFIXES:
            raise UsageError(f"Unknown format '{name}'.{suggestion(name, SUFFIXES)}")
        if file:
            path = Path(file)
        elif paths:
            path = paths.pop(0)
        else:
            path = None
        found.append((name.lower(), None if path == Path("-") else path))
    if paths or sum(path is None for _, path in found) > 1:
        raise UsageError(
            "Only one format can go to stdout, and each file takes one. Write the others as --format NAME=FILE."
        )
    check_outputs([*writes, *((path, REPORT) for _, path in found if path)], reads)
    return found


def deliver(report: Report, where: Destinations, verbose: bool = False) -> NoReturn:
    is_one_entry_each = len(by_model(report)) == len(report.models)
    is_only_errors = bool(report.models) and is_one_entry_each and all(model.error for model in report.models)
    for name, path in where:
        if path:
            files.write_text(path, renderer(name, verbose)(report))
        elif name != "terminal":
            to_stdout(renderer(name, verbose)(report))
        elif not is_only_errors:  # those go to stderr, below
            show(document(report, verbose))
    is_on_stdout = ("terminal", None) in where
    is_all_said = is_on_stdout and not is_only_errors and streams_are_one()
    if not is_all_said:
        for model in report.models:
            for line in _for_stderr(model, is_on_stdout):
                print(printable(f"splitcheck: {title(model)}: {line}"), file=sys.stderr)
    raise typer.Exit(report.exit_code)


def _for_stderr(model: ModelReport, is_on_stdout: bool) -> list[str]:
    """So that a CI log says why the step failed, whatever format the report has."""
    if model.error is not None:
        return [model.error]
    if is_on_stdout:
        return []
    lines = [f"{rule_of(violation)}: {violation.message}" for violation in model.gate.violations]
    if model.gate.emulated:
        lines.append(f"The gate passed only on an emulated policy. {emulated_pass(model)}")
    return lines


def show(blocks: Iterable[Block]) -> None:
    is_terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    colour = (is_terminal or bool(os.environ.get("FORCE_COLOR"))) and not os.environ.get("NO_COLOR")
    width = min(max(shutil.get_terminal_size().columns, _NARROWEST), _WIDEST)
    to_stdout(terminal.render_blocks(blocks, width, colour))
