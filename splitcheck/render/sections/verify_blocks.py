"""Whether the compiled model computes what the original does."""

from collections.abc import Iterator

from splitcheck.render.blocks import Block, Heading, Items, Line, Table, located
from splitcheck.render.causes import grouped
from splitcheck.render.sections.conversion_blocks import way_out
from splitcheck.report import SIMULATION, ModelReport, Output, Verification, human_text

_STAGES: dict[str | None, str] = {"lowering": "after lowering, ", "engine": "in an engine, ", "outputs": ""}
_MOST_ROWS = 12


def blocks(model: ModelReport) -> Iterator[Block]:
    verified = grouped(model.results, lambda result: result.verification)
    for found, group in verified.items():
        yield Heading(f"Verify under {human_text.policies(group)}: {found.verdict}")
        yield from verdict(found)
    if verified:
        yield Line(SIMULATION, "quiet")


def verdict(found: Verification) -> Iterator[Block]:
    yield from outputs(found.outputs)
    yield from {"agrees": _agrees, "differs": _differs, "unchecked": _unchecked}[found.verdict](found)


def outputs(rows: tuple[Output, ...]) -> Iterator[Block]:
    """The table of outputs."""
    shown = worst_outputs(rows)
    if shown:
        yield Table(("output", "type", ">relative error", ">new NaN or infinity"), tuple(map(_cells, shown)))
    if len(rows) > len(shown):
        yield Line(f"The table shows the {len(shown)} worst of {len(rows)} outputs.", "quiet")


def worst_outputs(rows: tuple[Output, ...]) -> list[Output]:
    """As many as a report for people has room for, in the model's order."""
    worst = sorted(rows, key=lambda row: (row.relative_error is not None, -(row.relative_error or 0)))[:_MOST_ROWS]
    return [row for row in rows if row in worst]


def in_words(row: Output) -> str:
    if row.non_finite:
        return f"{row.name} has {human_text.count(row.non_finite, 'new NaN or infinite value')}"
    if row.relative_error is None:
        return f"{row.name} has another shape than the original's, or lacks one of its NaN or infinite values"
    return f"{row.name} has a relative error of {row.relative_error:.2g}"


def _cells(row: Output) -> tuple[str, ...]:
    dtype = f"{row.dtype}, was {row.original_dtype}" if row.original_dtype else row.dtype
    error = "" if row.relative_error is None else f"{row.relative_error:.2g}"
    return row.name, dtype, error, f"{row.non_finite:,}" if row.non_finite else "none"


def _agrees(found: Verification) -> Iterator[Block]:
    yield Line("Every operator gives PyTorch's values, but for rounding.", "good")
    yield from map(Line, found.notes)


def _differs(found: Verification) -> Iterator[Block]:
    details = [Line(f"in the module {found.module}", "quiet")] if found.module else []
    details.append(Line(human_text.sentence(_STAGES[found.stage] + found.message)))
    if found.actual:
        details.append(Line(f"PyTorch:  {', '.join(found.expected)}", code=True))
        details.append(Line(f"compiled: {', '.join(found.actual)}", code=True))
    yield Items((located(found.op or "", "bad", found.source, *details),))
    if found.ways_out:
        yield Items(tuple(way_out(way, "agrees") for way in found.ways_out))
    elif found.stage == "outputs" and any("16" in output.dtype for output in found.outputs):
        yield Line(
            "No setting that was tried makes it agree. Compute that step in float32, or export a float32 model and "
            "run `splitcheck fix --precision`."
        )
    else:
        yield Line("No setting that was tried makes it agree. Write the step with other operators or types.")


def _unchecked(found: Verification) -> Iterator[Block]:
    if not found.unchecked:
        yield Line(f"Not simulated: {found.message}.", "warn")
        return
    items = (located(node.op, "warn", node.source, Line(f"Unchecked: {node.message}.")) for node in found.unchecked)
    yield Items(tuple(dict.fromkeys(items)), shown=12)
