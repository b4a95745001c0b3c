"""What `splitcheck fix` did."""

import math
from collections.abc import Iterator
from dataclasses import replace

from splitcheck.render.blocks import Block, Heading, Item, Items, Line, Listing, Tone, located, quoted, titled
from splitcheck.render.sections import ship_blocks, verify_blocks
from splitcheck.render.sections.engine_blocks import difference
from splitcheck.report import FLOAT32_IS_SLOWER, SIMULATION, Fix, KeptWide, Rewrite, human_text

_OUTCOMES: dict[str | None, tuple[str, Tone]] = {
    "agrees": ("it agrees with the original", "good"),
    "differs": ("it still differs from the original", "bad"),
    "unchecked": ("its values are unchecked", "warn"),
    None: ("compile() still raises", "bad"),
}
_LITTLE = 0.5
"""A share of the arithmetic. With less in half precision, that is said first."""
_MOST_OPS = 4
_COST = ". Numerical cost: "


def result(fix: Fix) -> Iterator[Block]:
    is_little = fix.half_share is not None and fix.half_share < _LITTLE
    if fix.has_lost_its_precision:
        yield Line(f"The recipe gives up {fix.precision} altogether. The file is written, all in float32.", "bad")
    elif is_little:
        yield Line(f"Only {_half_share(fix)}, so expect little gain from it.", "warn")
    if fix.compile_call:
        outcome, tone = _outcome(fix)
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
    yield from (Line(message, "bad") for message in dict.fromkeys(caution.message for caution in fix.cautions))
    if fix.before is None:
        yield Line("Without the changes below, compile() raises.")
    elif fix.before != (fix.with_settings or fix.after):
        yield Line(f"Without the changes below, it is {human_text.partition(fix.before)}.")
    yield Line(f"Wrote {fix.output}. `splitcheck time` tells whether it is faster.")


def _outcome(fix: Fix) -> tuple[str, Tone]:
    outcome, tone = _OUTCOMES[fix.verification.verdict if fix.verification else None]
    if fix.cautions:
        return "it fails on a GPU host", "bad"
    if fix.verification and fix.verification.excuse:
        outcome, tone = f"{outcome}, though {fix.verification.excuse}", "warn"
    caveats = " and ".join(dict.fromkeys(rewrite.caveat for rewrite in fix.rewrites if rewrite.caveat))
    if not caveats:
        return outcome, tone
    if tone == "good":
        return f"{outcome}, except that {caveats}", "warn"
    return f"{outcome}, and {caveats}", tone


def _half_share(fix: Fix) -> str:
    return f"{math.floor((fix.half_share or 0) * 1000) / 10:g}% of the arithmetic stays in half precision"


def changes(fix: Fix) -> Iterator[Block]:
    yield Heading("What was changed")
    applied = tuple(dict.fromkeys(_applied(rewrite) for rewrite in fix.rewrites if rewrite.applied))
    kept = tuple(map(_kept, fix.in_float32))
    if not applied and not kept:
        yield Line(_without_rewrites(fix))
    yield Items((*applied, *_changes_to_the_call(fix)), shown=20)
    yield Items(kept, shown=12)
    if kept:
        yield Line(human_text.costs("", FLOAT32_IS_SLOWER), "quiet")
    if fix.device == "cuda":
        yield Line("The call moves this CPU export to the GPU before it compiles.", "small")
    yield from _what_remains(fix)


def _without_rewrites(fix: Fix) -> str:
    if fix.half_share is None:
        return f"No rewrite helps, so {fix.output} has the original's graph."
    return "No rewrite helps. The file sets the type of each step, and its inputs and outputs keep theirs."


def _kept(kept: KeptWide) -> Item:
    line = Line(f"Keeps {_steps(kept)} in float32: {kept.why.rstrip('.')}.")
    return Item(line, (Line(f"at {kept.source}", "small"),) if kept.source else ())


def _steps(kept: KeptWide) -> str:
    if kept.module:
        where = f"`{kept.module}` ({kept.module_class})"
    else:
        where = f"`{kept.module_class}.forward`" if kept.module_class else "the model"
    if len(kept.ops) > _MOST_OPS:
        return f"{', '.join(kept.ops[: _MOST_OPS - 1])} and other steps in {where}"
    return f"{', '.join(kept.ops)} in {where}"


def _changes_to_the_call(fix: Fix) -> Iterator[Item]:
    for action, cost, slower in dict.fromkeys((step.action, step.cost, step.speed_cost) for step in fix.added):
        yield Item(Line(f"The call has settings that {action}. {human_text.costs(cost, slower)}"))


def _what_remains(fix: Fix) -> Iterator[Block]:
    """What the recipe's settings have cured is left out."""
    has_segments = bool((fix.with_settings or fix.after).torch_segments)
    agrees = fix.verification is not None and fix.verification.verdict == "agrees"
    if agrees and not has_segments:
        return
    if left := tuple(dict.fromkeys(_left(rewrite) for rewrite in fix.rewrites if not rewrite.applied)):
        yield Heading("What no rewrite cured")
        yield Items(left, shown=20)
    elif has_segments:
        yield Line("Some steps stay in PyTorch. An audit of the file with --recipe says why.", "warn")


def checks(fix: Fix) -> Iterator[Block]:
    if fix.outputs or fix.verification:
        yield Heading("What was checked")
    if fix.outputs:
        yield Line(f"Run on the CPU in PyTorch, the rewritten model's outputs are {difference(fix.outputs)}.", "small")
        yield from (Line(note, "small") for note in fix.notes)
    if fix.verification:
        for block in verify_blocks.verdict(fix.verification, is_of_a_recipe=True):
            if isinstance(block, Line) and block.tone == "good":  # the result has said so
                block = replace(block, tone="small")
            yield block
        yield Line(SIMULATION, "quiet")
    if fix.tried:
        tried = tuple(Line(text, code=True) for text in fix.tried)
        yield Items((Item(Line("These settings did not help", "warn"), tried),))
    yield from ship_blocks.routes(fix.shipping)


def call(fix: Fix) -> Iterator[Block]:
    if fix.compile_call:
        yield Heading("Compile and ship it with" if fix.shipping else "Compile it with")
        yield Listing(fix.compile_call)


def gate_command(fix: Fix) -> Iterator[Block]:
    if fix.gate_command:
        yield Heading("The file holds this recipe. In CI, gate it with")
        yield Listing(fix.gate_command)


def _applied(rewrite: Rewrite) -> Item:
    """How it was done and checked is small print. What it costs is not."""
    becomes, _, cost = rewrite.detail.partition(_COST)
    how = human_text.sentence(becomes)
    if rewrite.max_error:
        how += f" Largest difference: {rewrite.max_error:.2g}."
    details = [replace(line, tone="small") for line in quoted(rewrite.source)]
    details.append(Line(how, "small"))
    if costs := human_text.costs(cost, rewrite.speed_cost):
        details.append(Line(costs))
    if checks := human_text.checks(rewrite.checked, rewrite.unchecked):
        details.append(Line(checks, "small"))
    title = titled(rewrite.op, rewrite.source)
    return Item(Line(f"{rewrite.rule}: {title}" if rewrite.rule else title, "good"), tuple(details))


def _left(rewrite: Rewrite) -> Item:
    trouble = [Line(rewrite.trouble, "quiet")] if rewrite.trouble else []
    return located(rewrite.op, "warn", rewrite.source, *trouble, Line(human_text.sentence(rewrite.detail)))
