"""Whether the compiled model computes what the original does."""

from collections.abc import Iterator

from splitcheck.render.blocks import Block, Heading, Items, Line, Table, located
from splitcheck.render.causes import grouped
from splitcheck.render.sections.conversion_blocks import way_out
from splitcheck.report import SIMULATION, ModelReport, Output, Verification, human_text

_STAGES: dict[str | None, str] = {"lowering": "after lowering, ", "engine": "in an engine, ", "outputs": ""}
_MOST_ROWS = 12
_MOST_CASES = 5
_CASE_LISTS = {"differs": "It differs with", "unchecked": "It is unchecked with", "agrees": "It agrees with"}


def blocks(model: ModelReport) -> Iterator[Block]:
    verified = grouped(model.results, lambda result: result.verification)
    for found, group in verified.items():
        yield Heading(f"Verify with {human_text.policies_among(group, model)}: {found.verdict}")
        yield from verdict(found)
    if verified:
        yield Line(SIMULATION, "quiet")


def verdict(found: Verification, is_of_a_recipe: bool = False) -> Iterator[Block]:
    yield from _outputs(found)
    if found.verdict == "agrees":
        yield from _agrees(found)
    elif found.verdict == "unchecked":
        yield from _unchecked(found)
    else:
        yield from _differs(found)
        yield _what_to_do(found, is_of_a_recipe)
    if len(found.cases) > 1:
        yield from (Line(text, "quiet") for text in _cases(found))


def _outputs(found: Verification) -> Iterator[Block]:
    """The table of outputs. A column that would be empty is left out."""
    shown = worst_outputs(found.outputs)
    if not shown:
        return
    columns = {
        "output": [row.name for row in shown],
        "type": [f"{row.dtype}, was {row.original_dtype}" if row.original_dtype else row.dtype for row in shown],
        ">relative error": [_figure(row.relative_error) for row in shown],
        ">without ties": [_figure(row.error_without_ties) for row in shown],
        ">new NaN or infinity": [f"{row.non_finite:,}" if row.non_finite else "" for row in shown],
        "worst with": [row.case or "" if len(found.cases) > 1 else "" for row in shown],
    }
    filled = {header: cells for header, cells in columns.items() if any(cells)}
    yield Table(tuple(filled), tuple(zip(*filled.values(), strict=True)))
    if len(found.outputs) > len(shown):
        yield Line(f"The table shows the {len(shown)} worst of {len(found.outputs)} outputs.", "quiet")


def _figure(error: float | None) -> str:
    return "" if error is None else f"{error:.2g}"


def _cases(found: Verification) -> Iterator[str]:
    for verdict, start in _CASE_LISTS.items():
        if names := [case.name for case in found.cases if case.verdict == verdict]:
            shown = names[:_MOST_CASES]
            if len(names) > len(shown):
                shown.append(f"and {len(names) - len(shown):,} more")
            yield f"{start} {'; '.join(shown)}."


def worst_outputs(rows: tuple[Output, ...]) -> list[Output]:
    """As many as a report for people has room for, in the model's order."""
    worst = sorted(rows, key=lambda row: (row.relative_error is not None, -(row.relative_error or 0)))[:_MOST_ROWS]
    return [row for row in rows if row in worst]


def in_words(row: Output) -> str:
    if row.non_finite:
        return f"{row.name} has {human_text.count(row.non_finite, 'new NaN or infinite value')}"
    if row.relative_error is None:
        return f"{row.name} has another shape than the original's, or lacks one of its NaN or infinite values"
    error = f"{row.name} has a relative error of {row.relative_error:.2g}"
    if row.error_without_ties is None:
        return error
    return f"{error}, or {row.error_without_ties:.2g} without near ties"


def _agrees(found: Verification) -> Iterator[Block]:
    yield Line("The outputs are the original's, and each operator gives PyTorch's values, but for rounding.", "good")
    yield from (Line(note, "warn" if note.startswith("Caution") else "plain") for note in found.notes)


def _differs(found: Verification) -> Iterator[Block]:
    details = [Line(f"in the module {found.module}", "quiet")] if found.module else []
    details.append(Line(human_text.sentence(_STAGES[found.stage] + found.message)))
    if found.actual:
        details.append(Line(f"PyTorch:  {', '.join(found.expected)}", code=True))
        details.append(Line(f"compiled: {', '.join(found.actual)}", code=True))
    yield Items((located(found.op or "", "bad", found.source, *details),))


def _what_to_do(found: Verification, is_of_a_recipe: bool) -> Block:
    if is_of_a_recipe:
        return Line("No rewrite and no setting makes it agree. Write the step with other operators or types.")
    if found.ways_out:
        return Items(tuple(way_out(way, "agrees") for way in found.ways_out))
    return Line(
        "No setting that was tried makes it agree. `splitcheck fix`, with the same options, tries rewrites too. "
        "Or write the step with other operators or types."
    )


def _unchecked(found: Verification) -> Iterator[Block]:
    if not found.unchecked:
        yield Line(human_text.sentence(found.message), "warn")
        return
    items = (located(node.op, "warn", node.source, Line(f"Unchecked: {node.message}.")) for node in found.unchecked)
    yield Items(tuple(dict.fromkeys(items)), shown=12)
