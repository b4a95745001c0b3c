"""What `splitcheck fix` did."""

from collections.abc import Iterator

from splitcheck import human_text
from splitcheck.render.blocks import Block, Heading, Item, Items, Line, quoted, titled
from splitcheck.render.engine_blocks import difference
from splitcheck.report import Fix, Rewrite


def blocks(fix: Fix) -> Iterator[Block]:
    yield Line(f"Before, under stock: {human_text.partition(fix.before)}.")
    yield Line(
        f"After, under stock: {human_text.partition(fix.after)}.", "good" if fix.after != fix.before else "plain"
    )
    for heading, applied in (("Rewritten", True), ("Left as it was", False)):
        if items := tuple(dict.fromkeys(_rewrite(each) for each in fix.rewrites if each.applied == applied)):
            yield Heading(heading)
            yield Items(items, shown=20)
    if fix.outputs is None:
        yield Line(f"No rewrite improves the partition. {fix.output} is an unchanged copy.", "warn")
        return
    yield Line(f"Run on the CPU, the model's outputs are {difference(fix.outputs)}.")
    yield from (Line(note, "quiet") for note in fix.notes)
    yield Line(
        f"Wrote {fix.output}. Confirm the gain with `splitcheck time` on both files: "
        "a resize alone can be slower in an engine.",
        "good",
    )


def _rewrite(rewrite: Rewrite) -> Item:
    error = f" Largest difference: {rewrite.max_error:.2g}." if rewrite.max_error is not None else ""
    detail = Line(f"{rewrite.detail[0].upper()}{rewrite.detail[1:]}.{error}")
    return Item(
        Line(titled(rewrite.op, rewrite.source), "good" if rewrite.applied else "warn"),
        (*quoted(rewrite.source), detail),
    )
