"""Whether the compiled model computes what the original does."""

import shlex
from collections.abc import Iterator

from splitcheck.render.blocks import Block, Heading, Item, Items, Line, Snippet, Table, located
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
        yield Heading(f"Verify with {human_text.policies_among(group, model)}: {found.headline}")
        yield from verdict(found)
    if verified:
        yield Line(SIMULATION, "quiet")


def verdict(found: Verification, is_of_a_recipe: bool = False) -> Iterator[Block]:
    if found.reference:
        yield Line(f"The outputs are compared with those of {found.reference}.", "quiet")
    yield from _outputs(found)
    if found.verdict == "agrees":
        yield from _agrees(found)
    elif found.verdict == "unchecked":
        yield from _unchecked(found)
    elif found.stage == "file":
        yield Line(f"The file itself differs, however it is compiled: {found.message}.", "bad")
        yield from _quantisers(found)
    else:
        yield from _differs(found)
        yield _what_to_do(found, is_of_a_recipe)
    if found.absolute_limits:
        flags = " ".join(f"--max-absolute-error {shlex.quote(limit)}" for limit in found.absolute_limits)
        yield Items((Item(Line("The differences are small. If your task can bear them, add"), (Snippet(flags),)),))
    if found.is_cost_unchecked:
        yield Line("What quantising cost is unchecked: the file has no float weights. Add --reference.", "warn")
    if len(found.cases) > 1:
        yield from (Line(text, "quiet") for text in _cases(found))


def _outputs(found: Verification) -> Iterator[Block]:
    """The table of outputs. A column that would be empty is left out."""
    shown = worst_outputs(found.outputs)
    if not shown:
        return
    columns = {
        "output": [f"{row.name}, in {row.piece}" if row.piece else row.name for row in shown],
        "type": [f"{row.dtype}, was {row.original_dtype}" if row.original_dtype else row.dtype for row in shown],
        ">relative error": [_figure(row.relative_error) for row in shown],
        ">of the file": [_figure(row.file_error) for row in shown],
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
    if row.file_error is not None:
        error += f", and of {row.file_error:.2g} in the file itself"
    if row.excuse:
        return f"{error} ({row.excuse})"
    if row.error_without_ties is None:
        return error
    return f"{error}, or {row.error_without_ties:.2g} without near ties"


def _agrees(found: Verification) -> Iterator[Block]:
    if found.excuse:
        yield Line("Each operator gives PyTorch's values, but for rounding. These outputs pass by an excuse:", "warn")
        yield from (Line(f"{in_words(row)}.") for row in worst_outputs(found.outputs) if row.excuse)
    else:
        yield Line("Each output is within its limit, and each operator is PyTorch's but for rounding.", "good")
    yield from (Line(note, "warn" if note.startswith("Caution") else "plain") for note in found.notes)


def _differs(found: Verification) -> Iterator[Block]:
    details = [Line(f"in the module {found.module}", "quiet")] if found.module else []
    details.append(Line(human_text.sentence(_STAGES[found.stage] + found.message)))
    if found.actual:
        details.append(Line(f"PyTorch:  {', '.join(found.expected)}", code=True))
        details.append(Line(f"compiled: {', '.join(found.actual)}", code=True))
    yield Items((located(found.op or "", "bad", found.source, *details),))


def _quantisers(found: Verification) -> Iterator[Block]:
    if not found.costly_quantisers:
        return
    yield Line("These quantisers cost the most. Check their calibration, or disable them in turn and export again:")
    items = []
    for quantiser in found.costly_quantisers:
        alone, without = (_figure(error) or "NaN" for error in (quantiser.error_alone, quantiser.error_without))
        title = f"{quantiser.module} alone gives an error of {alone}. Disabling it leaves {without}"
        items.append(Item(Line(title, "warn"), (Snippet(quantiser.type_this),)))
    yield Items(tuple(items))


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
