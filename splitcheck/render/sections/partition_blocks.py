"""The audit itself: the policies, the causes and the advice."""

from collections.abc import Iterator, Sequence

from splitcheck.core.policies import STOCK, meaning
from splitcheck.render.blocks import (
    RAISES,
    Block,
    Flow,
    Heading,
    Item,
    Items,
    Line,
    Snippet,
    Strip,
    Table,
    Tone,
    said_once,
    titled,
)
from splitcheck.render.causes import alike, causes, cautions
from splitcheck.render.sections import cause_blocks, conversion_blocks
from splitcheck.report import Advice, Caution, Counts, ModelReport, Result, human_text

_EMULATED = "Emulated: this Torch-TensorRT lacks the rules behind that result."


def outcome(model: ModelReport) -> Iterator[Block]:
    """What you get today, and what raises."""
    if _is_clean(model):
        yield Line(_in_one_line(model), "good")
        return
    if model.narrowed:
        yield from _ways_out(model, "keeps its ranges")
    yield from _today(model)
    for group in alike(model):
        if group[0].compile_error and group[0].conversion is None:
            policies = human_text.policies_among(group, model)
            yield Line(f"With {policies}, compile() raises: {group[0].compile_error}.", "bad")
    raising = [caution for caution in cautions(model) if caution.raises]
    yield from _cautions("What fails on a GPU host", raising, "bad")
    if raising and not model.narrowed:
        yield from _ways_out(model, "leaves nothing behind")
    yield from conversion_blocks.blocks(model)


def details(model: ModelReport, with_key: bool) -> Iterator[Block]:
    """What to change, and why."""
    if _is_clean(model):
        return
    if model.advice:
        start = next(result for result in model.results if result.policy == model.advice[0].policy)
        if start.policy == STOCK.name:
            yield Heading("What to change")
        else:
            yield Heading(f"What to change, from the policy {human_text.labelled(start)}")
        yield Items(tuple(_advice(number, advice) for number, advice in enumerate(model.advice, 1)))
    yield from cause_blocks.blocks(model)
    yield from _cautions("Cautions", [caution for caution in cautions(model) if not caution.raises], "warn")
    if not model.narrowed and not any(caution.raises for caution in cautions(model)):
        yield from _ways_out(model, "leaves nothing behind")
    yield from _by_policy(model, with_key)


def _cautions(heading: str, found: list[Caution], tone: Tone) -> Iterator[Block]:
    if found:
        yield Heading(heading)
        items = (Item(Line(titled(one.code, one.source), tone), (Line(one.message),)) for one in found)
        yield from said_once(items, shown=3)


def _ways_out(model: ModelReport, outcome: str) -> Iterator[Block]:
    if model.ways_out:
        yield Items(tuple(conversion_blocks.way_out(way, outcome) for way in model.ways_out))


def _today(model: ModelReport) -> Iterator[Line]:
    stock = next((result for result in model.results if result.policy == STOCK.name), None)
    result = stock or model.results[0]
    partition = human_text.partition(result.counts)
    if stock and (result.compile_error or any(caution.raises == "compile" for caution in result.cautions)):
        yield Line(f"Today, compile() raises. It would give {partition}.", "bad")
    elif stock:
        yield Line(f"Today, compile() gives {partition}.", "good" if result.counts == Counts(1, 0) else "warn")
    elif result.today and result.rests_on_emulation:
        yield Line(f"Today you get {human_text.partition(result.today)}.", "warn")
        yield Line(f"With the policy {human_text.labelled(result)}, you would get {partition}.")
    else:
        yield Line(f"With the policy {human_text.labelled(result)}, the model is {partition}.")
    own = [cause for cause in causes(model) if result.policy in cause.fallbacks]
    if own:
        first = titled(own[0].first.op, own[0].first.source)
        start = "The cause" if len(own) == 1 else f"The first of {len(own)} causes"
        yield Line(f"{start} is {first} ({own[0].code}).")


def _by_policy(model: ModelReport, with_key: bool) -> Iterator[Block]:
    groups = alike(model)
    yield Heading("By policy")
    yield Table(("policy", ">engines", ">PyTorch", ">in engines", ">crossing", "segments"), tuple(map(_row, groups)))
    if with_key:
        yield from policy_key([model])
    if emulated := [result for result in model.results if result.rests_on_emulation]:
        yield Line(f"* {_EMULATED} To get it, compile inside", "warn")
        yield Line(_scope(emulated[0]), code=True)
    for group in groups:
        if not group[0].compile_error:
            yield Flow(", ".join(map(human_text.labelled, group)), group[0].segments)


def _is_clean(model: ModelReport) -> bool:
    results = model.results
    return not model.narrowed and all(
        result.counts == Counts(1, 0) and not (result.compile_error or result.cautions or result.rests_on_emulation)
        for result in results
    )


def _in_one_line(model: ModelReport) -> str:
    """The whole report of a model with no cut and no caution."""
    policies = human_text.policies_among(model.results, model)
    is_converted = all(result.converts for result in model.results)
    return f"One engine{' that converts' if is_converted else ''}, with no cut, under {policies}."


def policy_key(models: Sequence[ModelReport]) -> list[Line]:
    """What each policy means. Left out where the policies make no difference."""
    results = [result for model in models for result in model.results]
    if all(len(alike(model)) <= 1 for model in models) and not any(result.rests_on_emulation for result in results):
        return []
    return [Line(f"{name}: {meaning(name)}", "quiet") for name in dict.fromkeys(result.policy for result in results)]


def warnings(model: ModelReport) -> Iterator[str]:
    """Warnings about the whole answer, such as that it is unreliable."""
    if model.upgrade_from:
        yield human_text.upgrade_needed(model)
    if model.unreliable:
        yield f"This answer is unreliable: {model.unreliable}."
    if model.fix:  # its verdict speaks for the fixed file
        return
    for message in dict.fromkeys(node.message for node in model.narrowed):
        places = human_text.a_few(titled(node.op, node.source) for node in model.narrowed if node.message == message)
        yield f"{places}: {message}. At other sizes the compiled model is wrong, or raises."


def notes(model: ModelReport) -> list[str]:
    return [*model.notes, *conversion_blocks.unchecked(model)]


def emulation(result: Result) -> str:
    today = f"Today you get {human_text.partition(result.today)}. " if result.today else ""
    return f"{today}{_EMULATED} To get it, compile inside `{_scope(result)}`"


def _scope(result: Result) -> str:
    return f'with splitcheck.policy("{result.policy}"):'


def _row(group: list[Result]) -> tuple[str | Strip, ...]:
    result = group[0]
    share = f"{int(result.engine_share * 100 + 1e-9)}%"  # rounded down, so that 100% means all
    start = human_text.policies(group), str(result.engines), str(result.torch_segments)
    crossing = human_text.size(result.crossing_bytes)
    if result.compile_error:
        return (*start, "", crossing, RAISES)
    return (*start, share, crossing, Strip(result.segments))


def _advice(number: int, advice: Advice) -> Item:
    actions = ", and ".join(step.action for step in advice.steps)
    result = human_text.partition(Counts(advice.engines, advice.torch_segments))
    costs = human_text.joined(step.cost for step in advice.steps if step.cost != "none") or "none of its own"
    in_words = human_text.costs(costs, human_text.joined(step.speed_cost for step in advice.steps))
    details = (*(Snippet(step.type_this) for step in advice.steps), Line(in_words, "quiet"))
    return Item(Line(f"{number}. {actions[0].upper()}{actions[1:]}: {_gain(advice)}, giving {result}", "good"), details)


def _gain(advice: Advice) -> str:
    if not advice.cuts_removed:
        return f"moves {human_text.count(advice.ops_gained, 'operator')} into engines"
    gain = f"removes {human_text.count(advice.cuts_removed, 'cut')}"
    if (advice.bytes_saved or 0) > 0:
        gain += f" and {human_text.size(advice.bytes_saved)} of crossing"
    return gain
