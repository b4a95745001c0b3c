"""What `splitcheck fix` did."""

from collections.abc import Iterator

from splitcheck.render.blocks import Block, Heading, Item, Items, Line, quoted, titled
from splitcheck.render.sections.engine_blocks import difference
from splitcheck.report import Fix, Rewrite, human_text


def blocks(fix: Fix) -> Iterator[Block]:
    yield Line(f"Before, under stock: {human_text.partition(fix.before)}.")
    yield Line(
        f"After, under stock: {human_text.partition(fix.after)}.", "good" if fix.after != fix.before else "plain"
    )
    for heading, applied in (("Rewritten", True), ("What remains", False)):
        if items := tuple(dict.fromkeys(_rewrite(each) for each in fix.rewrites if each.applied == applied)):
            yield Heading(heading)
            yield Items(items, shown=20)
    if fix.after.torch_segments and all(each.applied for each in fix.rewrites):
        yield Line("What runs in PyTorch is supported, and in blocks of fewer operators than min_block_size.", "warn")
    if fix.outputs is None:
        yield Line(f"No rewrite improves the partition. {fix.output} is an unchanged copy.", "warn")
        return
    yield Line(f"Run on the CPU, the model's outputs are {difference(fix.outputs)}.")
    yield from (Line(note, "quiet") for note in fix.notes)
    yield Line(
        f"Wrote {fix.output}. Check it with `splitcheck verify`, and confirm the gain with `splitcheck time` on both "
        "files: fewer cuts are not always faster.",
        "good",
    )


def _rewrite(rewrite: Rewrite) -> Item:
    error = f" Largest difference: {rewrite.max_error:.2g}." if rewrite.max_error else ""
    details = [*quoted(rewrite.source), Line(f"{human_text.sentence(rewrite.detail)}{error}")]
    if rewrite.trouble:
        details.insert(-1, Line(rewrite.trouble, "quiet"))
    if checks := human_text.checks(rewrite.checked, rewrite.unchecked):
        details.append(Line(checks, "quiet"))
    rule = f", by the rule {rewrite.rule}" if rewrite.applied and rewrite.rule else ""
    return Item(Line(titled(rewrite.op, rewrite.source) + rule, "good" if rewrite.applied else "warn"), tuple(details))
