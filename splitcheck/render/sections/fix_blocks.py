"""What `splitcheck fix` did."""

import math
from collections.abc import Iterator

from splitcheck.render.blocks import Block, Footer, Heading, Item, Items, Line, Listing, Tone, quoted, titled
from splitcheck.render.sections import ship_blocks, verify_blocks
from splitcheck.render.sections.engine_blocks import difference
from splitcheck.report import SIMULATION, Fix, Rewrite, human_text

_OUTCOMES: dict[str | None, tuple[str, Tone]] = {
    "agrees": ("it agrees with the original", "good"),
    "differs": ("it still differs from the original", "bad"),
    "unchecked": ("its values are unchecked", "warn"),
    None: ("compile() still raises", "bad"),
}
_LITTLE = 0.5
"""A share of the arithmetic. With less in half precision, that is said first."""


def result(fix: Fix) -> Iterator[Block]:
    is_little = fix.half_share is not None and fix.half_share < _LITTLE
    if is_little:
        yield Line(f"Only {_half_share(fix)}, so expect little gain from it.", "warn")
    if fix.compile_call:
        outcome, tone = _OUTCOMES[fix.verification.verdict if fix.verification else None]
        if fix.with_settings:
            partition = f"{human_text.partition(fix.with_settings)}, and "
        else:
            partition = ""
        yield Line(f"Result: {partition}{outcome}.", tone)
    else:  # a report of 0.1, which found no recipe
        yield Line(f"Result: {human_text.partition(fix.after)}.")
    if fix.half_share is not None and not is_little:
        yield Line(f"{_half_share(fix)}.")
    if fix.gave_up:
        yield Line(fix.gave_up, "warn")
    if fix.compile_error:
        yield Line(human_text.sentence(fix.compile_error), "bad")
    if fix.before is None:
        yield Line("Without the changes below, compile() raises.")
    elif fix.before != (fix.with_settings or fix.after):
        yield Line(f"Without the changes below, it is {human_text.partition(fix.before)}.")


def _half_share(fix: Fix) -> str:
    return f"{math.floor((fix.half_share or 0) * 1000) / 10:g}% of the arithmetic stays in half precision"


def changes(fix: Fix) -> Iterator[Block]:
    yield Heading("What was changed")
    applied = [_rewrite(rewrite) for rewrite in fix.rewrites if rewrite.applied]
    if not applied:
        yield Line(f"No rewrite helps, so {fix.output} has the original's graph.")
    if items := (*dict.fromkeys(applied), *_changes_to_the_call(fix)):
        yield Items(items, shown=20)
    yield from _what_remains(fix)


def _changes_to_the_call(fix: Fix) -> Iterator[Item]:
    if fix.device == "cuda":
        yield Item(Line("The call moves this CPU export to the GPU before it compiles."))
    for action, cost in dict.fromkeys((step.action, step.cost) for step in fix.added):
        yield Item(Line(f"The call has settings that {action}. Numerical cost: {cost}."))


def _what_remains(fix: Fix) -> Iterator[Block]:
    """What the recipe's settings have cured is left out."""
    has_segments = bool((fix.with_settings or fix.after).torch_segments)
    agrees = fix.verification is not None and fix.verification.verdict == "agrees"
    if agrees and not has_segments:
        return
    if left := tuple(dict.fromkeys(_rewrite(rewrite) for rewrite in fix.rewrites if not rewrite.applied)):
        yield Heading("What no rewrite cured")
        yield Items(left, shown=20)
    elif has_segments:
        yield Line("Some steps stay in PyTorch. An audit of the file with --recipe says why.", "warn")


def checks(fix: Fix) -> Iterator[Block]:
    if fix.outputs or fix.verification:
        yield Heading("What was checked")
    if fix.outputs:
        yield Line(f"Run on the CPU in PyTorch, the rewritten model's outputs are {difference(fix.outputs)}.")
        yield from (Line(note, "quiet") for note in fix.notes)
    if fix.verification:
        yield from verify_blocks.verdict(fix.verification, is_of_a_recipe=True)
        yield Line(SIMULATION, "quiet")
    if fix.tried:
        tried = tuple(Line(text, code=True) for text in fix.tried)
        yield Items((Item(Line("These settings did not help", "warn"), tried),))
    yield from ship_blocks.routes(fix.shipping)


def call(fix: Fix) -> Iterator[Block]:
    yield Footer(f"Wrote {fix.output}. Fewer cuts are not always faster: `splitcheck time` on both files tells.")
    if fix.compile_call:
        yield Heading("Compile and ship it with" if fix.shipping else "Compile it with")
        yield Listing(fix.compile_call)


def gate_command(fix: Fix) -> Iterator[Block]:
    if fix.gate_command:
        yield Heading("The file holds this recipe. In CI, gate it with")
        yield Listing(fix.gate_command)


def _rewrite(rewrite: Rewrite) -> Item:
    details = quoted(rewrite.source)
    if rewrite.trouble:
        details.append(Line(rewrite.trouble, "quiet"))
    detail = human_text.sentence(rewrite.detail)
    if rewrite.max_error:
        detail += f" Largest difference: {rewrite.max_error:.2g}."
    details.append(Line(detail))
    if checks := human_text.checks(rewrite.checked, rewrite.unchecked):
        details.append(Line(checks, "quiet"))
    title = titled(rewrite.op, rewrite.source)
    if rewrite.applied and rewrite.rule:
        title += f", by the rule {rewrite.rule}"
    return Item(Line(title, "good" if rewrite.applied else "warn"), tuple(details))
