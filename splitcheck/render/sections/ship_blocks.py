"""Whether the compiled model can be shipped."""

from collections.abc import Iterator, Sequence

from splitcheck.render.blocks import Block, Heading, Items, Line, Table, Tone
from splitcheck.render.causes import grouped
from splitcheck.render.sections.conversion_blocks import way_out
from splitcheck.report import ModelReport, Shipping, human_text

_TONES: dict[str, Tone] = {"works": "good", "fails": "bad", "unchecked": "warn"}


def blocks(model: ModelReport) -> Iterator[Block]:
    for found, group in grouped(model.results, lambda result: result.shipping).items():
        yield from routes(found, f" under {human_text.policies(group)}")


def routes(shipped: Sequence[Shipping], under: str = "") -> Iterator[Block]:
    for found in shipped:
        yield Heading(f"Ship as {found.route}{under}: {found.verdict}")
        yield Line(human_text.sentence(found.message), _TONES[found.verdict])
        if found.bindings:
            rows = ((bound.name, bound.direction, bound.dtype, str(list(bound.shape))) for bound in found.bindings)
            yield Table(("binding", "direction", "type", "shape"), tuple(rows))
        if found.ways_out:
            yield Items(tuple(way_out(way, "ships") for way in found.ways_out))
    if shipped:
        yield Line("No engine was built or run for this.", "quiet")
