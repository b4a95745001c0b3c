"""Why nodes fall back, what that costs, and the one remedy of each."""

from collections.abc import Iterator

from splitcheck.render.blocks import Block, Heading, Item, Items, Line, quoted, said_once, titled
from splitcheck.render.causes import Cause, causes, grouped
from splitcheck.report import ModelReport, human_text


def blocks(model: ModelReport) -> Iterator[Block]:
    items = [*said_once((_cause(cause, model) for cause in causes(model)), shown=12), *_small_blocks(model)]
    if items:
        yield Heading("Causes")
        yield from items


def circumstances(cause: Cause, model: ModelReport) -> Iterator[str]:
    if crossing := cost(cause):
        yield crossing
    if len(cause.fallbacks) < len(model.results):
        yield f"It happens with {human_text.named_policies(cause.fallbacks)}."


def cost(cause: Cause) -> str:
    """The bytes that cross for a cause, in words. Empty where none do, or an older report does not say."""
    if cause.crossing_bytes == 0:
        return ""
    edges = {cut.at_edge for cut in cause.cuts}
    where = "at the model's edge" if edges == {True} else "in the middle of the model"
    if cause.crossing_bytes is None:
        what = "A size that depends on the data"
    else:
        what = human_text.size(cause.crossing_bytes)
    return f"{what} crosses {where}{', for it and another cause' if cause.shared else ''}."


def _cause(cause: Cause, model: ModelReport) -> Item:
    first = cause.first
    reasons = cause.reasons
    details = quoted(first.source)
    if first.library_source:
        details += [Line(f"which calls {first.library_source}", "quiet"), *quoted(first.library_source)]
    inside = [inner.source for inner in first.inside if inner.causes and inner.source != first.source]
    for source in dict.fromkeys(inside):
        details += [Line(titled("in a branch", source), "quiet"), *quoted(source)]
    messages = {reason.code: reason.message for reason in reversed(reasons)}
    codes = list(dict.fromkeys(reason.code for reason in reasons))
    details += [Line(human_text.sentence(messages[code])) for code in codes[:3]]
    details.append(Line(_operator(cause), "quiet"))
    details += map(Line, circumstances(cause, model))
    state = {None: "", True: "known: ", False: "new: "}[cause.known]
    title = state + titled(", ".join(codes), first.source) + (f" ×{cause.repeats}" if cause.repeats > 1 else "")
    return Item(Line(title, "warn" if cause.known else "bad"), (*details, remedy(cause)))


def _operator(cause: Cause) -> str:
    first = cause.first
    ops = dict.fromkeys(inner.op for outer in cause.every for inner in (outer, *outer.inside) if inner.causes)
    if first.module_class and first.module:
        module = f"{first.module_class} ({first.module})"
    else:
        module = first.module_class or first.module
    shapes = " → ".join(", ".join(map(str, tensors[:3])) for tensors in (first.inputs, first.outputs) if tensors)
    return human_text.in_module(", ".join(ops), module) + (f": {shapes}" if shapes else "")


def remedy(cause: Cause) -> Line:
    policies = [name for name in cause.first.cured_by if all(name in fallback.cured_by for fallback in cause.every)]
    by_policy = "the policy " + " or ".join(f"`{name}`" for name in policies)
    if cause.first.fixed_by and policies:
        return Line(f"`{cause.first.fixed_by}` cures it, and so does {by_policy}.", "good")
    if cause.first.fixed_by:
        return Line(f"`{cause.first.fixed_by}` cures it.", "good")
    if policies:
        return Line(f"{cause.reasons[0].remedy or ''} It is cured under {by_policy}.".strip(), "good")
    return Line(cause.remedy)


def _small_blocks(model: ModelReport) -> list[Items]:
    stranded = grouped(model.results, lambda result: len(result.fallbacks) - len(result.causes))
    counts = [f"{number} with {human_text.policies_among(group, model)}" for number, group in stranded.items()]
    if not counts:
        return []
    title = Line("small-block: some operators could be in an engine, but their block is below min_block_size", "warn")
    return [Items((Item(title, (Line(f"There are {'; '.join(counts)}.", "quiet"),)),))]
