"""Converters that fail, and what could not be converted here."""

from collections.abc import Iterator

from splitcheck.render.blocks import Block, Heading, Item, Items, Line, Snippet, quoted, titled
from splitcheck.report import Complaint, Conversion, Counts, ModelReport, WayOut, human_text


def blocks(model: ModelReport) -> Iterator[Block]:
    policies: dict[Conversion, list[str]] = {}
    for result in model.results:
        if result.conversion and result.conversion.failures:
            policies.setdefault(result.conversion, []).append(result.policy)
    for conversion, names in policies.items():
        yield Heading(f"Under {', '.join(names)}, compile() raises in a converter")
        yield Items(tuple(dict.fromkeys(map(_failure, conversion.failures))), shown=12)
        if conversion.ways_out:
            yield Items(tuple(way_out(way, "converts") for way in conversion.ways_out))
        else:
            yield Line("No setting that was tried gets round it. Write the step with other operators or types.")


def unchecked(model: ModelReport) -> list[str]:
    conversions = [result.conversion for result in model.results if result.conversion]
    for found in conversions:
        if found.checked_by is None:
            return [f"Conversion was not checked: {found.why_not or 'there were no bindings'}."]
    left = (complaint for conversion in conversions for complaint in conversion.unchecked)
    return list(
        dict.fromkeys(
            f"The conversion of {titled(complaint.op, complaint.source)} is unchecked: {complaint.message}."
            for complaint in left
        )
    )


def _failure(failure: Complaint) -> Item:
    return Item(Line(titled(failure.op, failure.source), "bad"), (*quoted(failure.source), Line(failure.message)))


def way_out(way: WayOut, verb: str) -> Item:
    partition = human_text.partition(Counts(way.engines, way.torch_segments))
    details = (Snippet(way.type_this), Line(f"Numerical cost: {way.cost}.", "quiet"))
    how = f"after an upgrade to {way.release}" if way.release else "with this setting"
    return Item(Line(f"It {verb} {how}, giving {partition}", "good"), details)
