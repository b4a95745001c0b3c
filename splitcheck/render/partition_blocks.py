"""The audit itself: the policies, the causes and the advice."""

from collections.abc import Iterator

from splitcheck import human_text
from splitcheck.render import conversion_blocks
from splitcheck.render.blocks import Block, Flow, Heading, Item, Items, Line, Strip, Table, quoted, titled
from splitcheck.render.causes import Cause, causes, cautions
from splitcheck.report import Advice, Counts, ModelReport, Result


def blocks(model: ModelReport) -> Iterator[Block]:
    yield Table(
        ("policy", ">engines", ">PyTorch", ">in engines", ">crossing", "segments"), tuple(map(_row, model.results))
    )
    if emulated := [result for result in model.results if result.emulated]:
        yield Line(f"* {_emulation(emulated[0])} To get the emulated result, compile inside", "warn")
        yield Line(_scope(emulated[0]), code=True)
    for result in model.results:
        yield Flow(human_text.labelled(result), result.segments)
        if result.compile_error and result.conversion is None:
            yield Line(f"Under {result.policy}, compile() raises: {result.compile_error}.", "bad")
    yield from conversion_blocks.blocks(model)
    found, casualties = causes(model), _casualties(model)
    if found or casualties:
        yield Heading("Causes")
        yield Items((*map(_cause, found), *casualties), shown=12)
    if marked := cautions(model):
        yield Items(
            tuple(Item(Line(titled(code, source), "warn"), (Line(text),)) for code, text, source in marked), shown=3
        )
    if model.advice:
        start = next(result for result in model.results if result.policy == model.advice[0].policy)
        yield Heading(f"What to change, from {human_text.labelled(start)}")
        yield Items(tuple(_advice(number, advice) for number, advice in enumerate(model.advice, 1)))


def warnings(model: ModelReport) -> Iterator[str]:
    """About the whole answer."""
    if model.upgrade_from:
        yield human_text.upgrade_needed(model)
    if model.unreliable:
        yield f"This answer is unreliable: {model.unreliable}."


def notes(model: ModelReport) -> list[str]:
    cpu_export = (
        "This is a CPU export, in which .cpu() steps and CUDA-only lowering cannot be seen. "
        "If you compile a GPU export, audit that one."
    )
    found = [*model.notes, *conversion_blocks.unchecked(model)]
    return [*found, cpu_export] if model.exported_on == "cpu" else found


def emulation(result: Result) -> str:
    return f"{_emulation(result)} To get the emulated result, compile inside `{_scope(result)}`"


def _emulation(result: Result) -> str:
    today = f" Today you get {human_text.partition(result.today)}." if result.today else ""
    return f"Emulated: this Torch-TensorRT lacks the rules behind that result.{today}"


def _scope(result: Result) -> str:
    return f'with splitcheck.policy("{result.policy}"):'


def _row(result: Result) -> tuple[str | Strip, ...]:
    share = f"{int(result.engine_share * 100 + 1e-9)}%"  # rounded down, so that 100% means all
    return (
        human_text.starred(result),
        str(result.engines),
        str(result.torch_segments),
        share,
        human_text.size(result.crossing_bytes),
        Strip(result.segments),
    )


def _cause(cause: Cause) -> Item:
    first, messages = cause.first, list(cause.messages)
    shapes = (
        f"{', '.join(map(str, first.inputs[:3]))} → {', '.join(map(str, first.outputs[:3]))}" if first.outputs else ""
    )
    module = f" in {first.module}" if first.module else ""
    cure = f"Cured by {', '.join(cause.cured_by)}." if cause.cured_by else cause.remedy
    details = [
        *quoted(cause.source),
        *(
            Line(message[0].upper() + message[1:] if message.partition(" ")[0].isalpha() else message)
            for message in messages[:2]
        ),
        Line(f"{', '.join(cause.ops)}{module} {shapes}".rstrip(), "quiet"),
        Line(f"Under {', '.join(cause.nodes)}. {cure}", "good" if cause.cured_by else "plain"),
    ]
    repeats = f" ×{cause.repeats}" if cause.repeats > 1 else ""
    return Item(Line(titled(cause.code, cause.source) + repeats, "bad"), tuple(details))


def _casualties(model: ModelReport) -> list[Item]:
    stranded = {result.policy: [each for each in result.fallbacks if not each.causes] for result in model.results}
    counts = [f"{len(each)} under {policy}" for policy, each in stranded.items() if each]
    line = Line(f"Supported operators left out by min_block_size: {', '.join(counts)}.", "quiet")
    return [Item(Line("small-block: casualties, not causes", "warn"), (line,))] if counts else []


def _advice(number: int, advice: Advice) -> Item:
    gain = (
        f"removes {human_text.count(advice.cuts_removed, 'cut')}"
        if advice.cuts_removed
        else f"moves {human_text.count(advice.ops_gained, 'operator')} into engines"
    )
    actions = ", and ".join(step.action for step in advice.steps)
    result = human_text.partition(Counts(advice.engines, advice.torch_segments))
    costs = "; ".join(dict.fromkeys(step.cost for step in advice.steps if step.cost != "none")) or "none of its own"
    details = (*(Line(step.type_this, code=True) for step in advice.steps), Line(f"Numerical cost: {costs}.", "quiet"))
    return Item(Line(f"{number}. {actions[0].upper()}{actions[1:]}: {gain}, giving {result}", "good"), details)
