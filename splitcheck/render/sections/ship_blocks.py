"""Whether the compiled model can be shipped."""

from collections.abc import Iterator, Sequence

from splitcheck.render.blocks import Block, Heading, Items, Line, Table, Tone
from splitcheck.render.causes import grouped
from splitcheck.render.sections.conversion_blocks import way_out
from splitcheck.report import Binding, ModelReport, Shipping, human_text

_TONES: dict[str, Tone] = {"works": "good", "fails": "bad", "unchecked": "warn"}


def blocks(model: ModelReport) -> Iterator[Block]:
    for found, group in grouped(model.results, lambda result: result.shipping).items():
        yield from routes(found, f" with {human_text.policies_among(group, model)}")


def routes(shipped: Sequence[Shipping], under: str = "") -> Iterator[Block]:
    for found in shipped:
        yield Heading(f"Ship as {found.route}{under}: {found.verdict}")
        yield Line(human_text.sentence(found.message), _TONES[found.verdict])
        if found.bindings:
            rows = ((bound.name, bound.direction, bound.dtype, _shape(bound)) for bound in found.bindings)
            yield Table(("binding", "direction", "type", "shape"), tuple(rows))
        if found.ways_out:
            yield Items(tuple(way_out(way, "ships") for way in found.ways_out))
    if shipped:
        yield Line("No engine was built or run for this.", "quiet")


def _shape(binding: Binding) -> str:
    if binding.min_shape is None or binding.max_shape is None:
        return str(list(binding.shape))
    ranges = zip(binding.min_shape, binding.max_shape, strict=True)
    return f"[{', '.join(str(least) if least == most else f'{least} to {most}' for least, most in ranges)}]"
