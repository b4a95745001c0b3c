"""A report as blocks, in the order that a person reads it."""

from collections.abc import Iterator

from splitcheck.human_text import starred
from splitcheck.render import drift_blocks, engine_blocks, fix_blocks, gate_blocks, partition_blocks, verify_blocks
from splitcheck.render.blocks import Block, Footer, Heading, Line, Table
from splitcheck.report import ModelReport, Report


def document(report: Report) -> Iterator[Block]:
    for model in report.models:
        yield from model_blocks(model)
    if len(report.models) != 1:
        yield from summary(report)
    yield from footer(report)


def summary(report: Report) -> Iterator[Block]:
    yield Heading("Summary", 1)
    rows = (
        (
            model.path,
            gate_blocks.status(model),
            ", ".join(f"{starred(each)} {each.engines}" for each in model.results),
        )
        for model in report.models
    )
    yield Table(("model", "gate", "engines (* emulated)"), tuple(rows))


def footer(report: Report) -> Iterator[Block]:
    yield from (Line(text, "warn") for text in gate_blocks.unused_waivers(report))
    shard = f"; shard {report.shard.index} of {report.shard.count}" if report.shard else ""
    yield Footer(f"{report.toolchain}{shard}", "quiet")


def model_blocks(model: ModelReport) -> Iterator[Block]:
    yield Heading(model.path, 1)
    if model.error is not None:
        yield Line(f"Not audited. {model.error}", "bad")
        return
    if model.fix:
        yield from fix_blocks.blocks(model.fix)
    else:
        yield from partition_blocks.blocks(model)
    yield from engine_blocks.builds(model)
    yield from verify_blocks.blocks(model)
    yield from engine_blocks.timings(model)
    yield from drift_blocks.blocks(model)
    yield from (Line(note, "quiet") for note in partition_blocks.notes(model))
    yield from gate_blocks.blocks(model)
