"""One model under several releases or targets: what changes from each to the next."""

from collections.abc import Iterator

from splitcheck.render.blocks import Block, Heading, Item, Items, Line, Table, Tone, located
from splitcheck.render.sections import gate_blocks
from splitcheck.render.sections.conversion_blocks import way_out
from splitcheck.report import Fallback, ModelReport, Result, Status, human_text
from splitcheck.report.checks import COMPILE, CONVERSION, VALUES, statuses
from splitcheck.report.compare import causes_changed

_OUTCOMES = {
    CONVERSION: {
        Status.PASSED: "converts",
        Status.UNCHECKED: "conversion unchecked",
        Status.FAILED: "does not convert",
    },
    VALUES: {Status.PASSED: "agrees", Status.UNCHECKED: "values unchecked", Status.FAILED: "differs"},
}


def blocks(models: list[ModelReport]) -> Iterator[Block]:
    rows = tuple(row for model in models for row in _rows(model))
    yield Table(("Torch-TensorRT", "policy", ">engines", ">PyTorch", "outcome", "gate"), rows)
    previous = None
    for model in models:
        if items := tuple(_changes(previous, model)):
            yield Heading(f"From {_name(previous)} to {_name(model)}" if previous else _name(model))
            yield Items(items, shown=12)
        if model.results:
            previous = model


def _name(model: ModelReport) -> str:
    if not model.toolchain:
        return ""
    return model.toolchain.name


def _rows(model: ModelReport) -> Iterator[tuple[str, ...]]:
    gate = gate_blocks.status_and_rules(model)
    if model.error is not None:
        yield _name(model), "", "", "", "compile() raises" if model.compile_raises else "not audited", gate
    for result in model.results:
        counts = str(result.engines), str(result.torch_segments)
        yield _name(model), human_text.starred(result), *counts, _outcome(model, result), gate


def _outcome(model: ModelReport, result: Result) -> str:
    if model.unreliable:
        return "unreliable"
    found = statuses(result.checks)
    if found[COMPILE] == Status.FAILED:
        if result.conversion:
            return _OUTCOMES[CONVERSION][Status.FAILED]
        return "compile() raises"
    words = [_OUTCOMES[name][status] for name, status in found.items() if name in _OUTCOMES]
    return ", ".join(words if result.engines else ["no engine", *words[1:]])


def _changes(old: ModelReport | None, new: ModelReport) -> Iterator[Item]:
    if new.error is not None:
        yield Item(Line("compile() raises" if new.compile_raises else "Not audited", "bad"), (Line(new.error),))
        return
    if new.unreliable:
        yield Item(Line("Unreliable", "warn"), (Line(f"{new.unreliable}."),))
    result = new.results[0]
    earlier = old.results[0] if old else None
    if result.compile_error and not (earlier and earlier.compile_error == result.compile_error):
        yield located("compile() raises", "bad", result.compile_error_source, Line(result.compile_error))
        ways_out = result.conversion.ways_out if result.conversion else ()
        yield from (way_out(way, "converts") for way in ways_out if way.release)
    if earlier:
        vanished, appeared = causes_changed(earlier, result)
        yield from (_cut("A cut appears", "bad", cause) for cause in appeared)
        yield from (_cut("A cut vanishes", "good", cause) for cause in vanished)


def _cut(what: str, tone: Tone, cause: Fallback) -> Item:
    return located(f"{what}: {cause.causes[0].code} on {cause.op}", tone, cause.source)
