"""What `splitcheck fix` did."""

import math
from collections.abc import Iterator
from dataclasses import replace

import yaml

from splitcheck.render.blocks import Block, Heading, Item, Items, Line, Listing, quoted, titled
from splitcheck.render.sections import ship_blocks, verify_blocks
from splitcheck.render.sections.engine_blocks import difference
from splitcheck.report import SIMULATION, Fix, Rewrite, human_text

_OUTCOMES = {
    "agrees": "it agrees with the original",
    "differs": "it still differs",
    "unchecked": "its values are unchecked",
    None: "compile() still raises",
}


def blocks(fix: Fix) -> Iterator[Block]:
    yield Line(f"Before, under stock: {human_text.partition(fix.before)}.")
    after = f"After, under stock: {human_text.partition(fix.after)}."
    yield Line(after, "plain" if fix.after == fix.before else "good")
    remains = "What remains without the recipe's settings" if fix.added else "What remains"
    for heading, applied in (("Rewritten", True), (remains, False)):
        if items := tuple(dict.fromkeys(_rewrite(rewrite) for rewrite in fix.rewrites if rewrite.applied == applied)):
            yield Heading(heading)
            yield Items(items, shown=20)
    if (fix.with_settings or fix.after).torch_segments and all(rewrite.applied for rewrite in fix.rewrites):
        yield Line("Some steps stay in PyTorch. An audit of the file, with the recipe's settings, says why.", "warn")
    if fix.outputs is None:
        yield Line(f"No rewrite improves the partition. {fix.output} is an unchanged copy.")
        return
    yield Line(f"Run on the CPU, the model's outputs are {difference(fix.outputs)}.")
    yield from (Line(note, "quiet") for note in fix.notes)
    yield Line(f"Wrote {fix.output}. Fewer cuts are not always faster: `splitcheck time` on both files tells.", "good")


def recipe(fix: Fix) -> Iterator[Block]:
    """The settings and the call that `fix` found. A report from 0.1 has none."""
    if not fix.compile_call:
        return
    found = fix.verification
    partition = f"{human_text.partition(fix.with_settings)}, and " if fix.with_settings else ""
    yield Heading(f"Recipe: {partition}{_OUTCOMES[found.verdict if found else None]}")
    if fix.compile_error:
        yield Line(fix.compile_error, "bad")
    if found:
        yield from verify_blocks.verdict(replace(found, ways_out=()))
        yield Line(SIMULATION, "quiet")
    if fix.half_share is not None:
        yield Line(f"{math.floor(fix.half_share * 1000) / 10:g}% of the arithmetic stays in half precision.")
    if steps := tuple(dict.fromkeys((step.action, step.cost) for step in fix.added)):
        yield Items(tuple(Item(Line(f"Added to {action}. Numerical cost: {cost}.")) for action, cost in steps))
    if fix.tried:
        yield Items((Item(Line("These did not help", "warn"), tuple(Line(text, code=True) for text in fix.tried)),))
    yield from ship_blocks.routes(fix.shipping)
    yield Heading("Compile and ship it with" if fix.shipping else "Compile it with")
    yield Listing(fix.compile_call)
    if fix.settings:
        yield Heading("The same settings, for a gate's config")
        yield Listing(yaml.safe_dump({"settings": fix.settings}, sort_keys=False).rstrip())


def _rewrite(rewrite: Rewrite) -> Item:
    error = f" Largest difference: {rewrite.max_error:.2g}." if rewrite.max_error else ""
    details = [*quoted(rewrite.source), Line(f"{human_text.sentence(rewrite.detail)}{error}")]
    if rewrite.trouble:
        details.insert(-1, Line(rewrite.trouble, "quiet"))
    if checks := human_text.checks(rewrite.checked, rewrite.unchecked):
        details.append(Line(checks, "quiet"))
    rule = f", by the rule {rewrite.rule}" if rewrite.applied and rewrite.rule else ""
    return Item(Line(titled(rewrite.op, rewrite.source) + rule, "good" if rewrite.applied else "warn"), tuple(details))
