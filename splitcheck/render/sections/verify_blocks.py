"""Whether the compiled model computes what the original does."""

from collections.abc import Iterator

from splitcheck.render.blocks import Block, Heading, Item, Items, Line, quoted, titled
from splitcheck.render.sections.conversion_blocks import way_out
from splitcheck.report import SIMULATION, ModelReport, Verification, human_text


def blocks(model: ModelReport) -> Iterator[Block]:
    policies: dict[Verification, list[str]] = {}
    for result in model.results:
        if result.verification:
            policies.setdefault(result.verification, []).append(human_text.starred(result))
    for found, names in policies.items():
        yield Heading(f"Verify under {', '.join(names)}: {found.verdict}")
        yield from {"agrees": _agrees, "differs": _differs, "unchecked": _unchecked}[found.verdict](found)
    if policies:
        yield Line(SIMULATION, "quiet")


def _agrees(found: Verification) -> Iterator[Block]:
    yield Line(
        " ".join([f"The largest difference at any one operator is {found.max_error:.2g}.", *found.notes]), "good"
    )


def _differs(found: Verification) -> Iterator[Block]:
    details = [
        *quoted(found.source),
        Line(f"{'After lowering' if found.stage == 'lowering' else 'In an engine'}, {found.message}."),
    ]
    if found.actual:
        details.append(Line(f"PyTorch:  {', '.join(found.expected)}", code=True))
        details.append(Line(f"compiled: {', '.join(found.actual)}", code=True))
    yield Items((Item(Line(titled(found.op or "", found.source), "bad"), tuple(details)),))
    if found.ways_out:
        yield Items(tuple(way_out(each, "agrees") for each in found.ways_out))
    else:
        yield Line("No setting that was tried makes it agree. Write the step with other operators or types.")


def _unchecked(found: Verification) -> Iterator[Block]:
    if not found.unchecked:
        yield Line(f"Not simulated: {found.message}.", "warn")
        return
    items = (
        Item(Line(titled(each.op, each.source), "warn"), (*quoted(each.source), Line(f"Unchecked: {each.message}.")))
        for each in found.unchecked
    )
    yield Items(tuple(dict.fromkeys(items)), shown=12)
