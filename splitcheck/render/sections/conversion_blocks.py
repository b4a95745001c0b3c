"""Converters that fail, and what could not be converted here."""

from collections.abc import Iterator

from splitcheck.render.blocks import Block, Heading, Item, Items, Line, Snippet, located, said_once, titled
from splitcheck.render.causes import grouped
from splitcheck.report import Counts, ModelReport, WayOut, human_text


def blocks(model: ModelReport) -> Iterator[Block]:
    failing = [result for result in model.results if result.conversion and result.conversion.failures]
    for conversion, group in grouped(failing, lambda result: result.conversion).items():
        yield Heading(f"With {human_text.policies_among(group, model)}, compile() raises in a converter")
        items = (located(failure.op, "bad", failure.source, Line(failure.message)) for failure in conversion.failures)
        yield from said_once(items, shown=12)
        if conversion.ways_out:
            yield Items(tuple(way_out(way, "converts") for way in conversion.ways_out))
        else:
            yield Line("No setting that was tried gets round it. Write the step with other operators or types.")


def unchecked(model: ModelReport) -> list[str]:
    conversions = [result.conversion for result in model.results if result.conversion]
    for found in conversions:
        if found.checked_by is None:
            return [f"Conversion was not checked: {found.why_not or 'there were no bindings'}."]
    places: dict[str, list[str]] = {}
    for node in (node for found in conversions for node in found.unchecked):
        places.setdefault(node.message, []).append(titled(node.op, node.source))
    return [f"The conversion of {human_text.a_few(where)} is unchecked: {why}." for why, where in places.items()]


def way_out(way: WayOut, verb: str) -> Item:
    partition = human_text.partition(Counts(way.engines, way.torch_segments))
    details = (*map(Snippet, way.type_this.split("\n")), Line(human_text.costs(way.cost, way.speed_cost), "quiet"))
    if way.release:
        how = f"after an upgrade to {way.release}"
    else:
        how = "with this change"
    return Item(Line(f"The model {verb} {how}, giving {partition}", "good"), details)
