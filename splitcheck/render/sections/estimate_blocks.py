"""The estimate of `--gpu`: ranges for each partition, and what they say of the cuts."""

from collections.abc import Iterator
from dataclasses import replace

from splitcheck.core.gpus import GPUS, Span
from splitcheck.render.blocks import Bars, Block, Heading, Line, Table, titled
from splitcheck.render.causes import grouped
from splitcheck.report import Estimate, ModelReport, Result, human_text

_NONE = (0.0, 0.0)


def blocks(model: ModelReport) -> Iterator[Block]:
    if not (estimates := _estimates(model)):
        return
    rows = _with_what_could_be(estimates, model)
    yield Heading(_title(estimates))
    cells = (
        (label, *map(human_text.span, (row.engines_ms, row.pytorch_ms, row.cuts_ms, row.total_ms)))
        for label, row in rows.items()
    )
    yield Table(("milliseconds", ">engines", ">PyTorch", ">cuts", ">in all"), tuple(cells))
    yield Bars(rows)
    yield from map(Line, _readings(estimates))


def lines(model: ModelReport) -> Iterator[str]:
    """The same, for a format that has no tables."""
    if not (estimates := _estimates(model)):
        return
    yield f"{_title(estimates)}:"
    for label, row in _with_what_could_be(estimates, model).items():
        parts = {"engines": row.engines_ms, "PyTorch": row.pytorch_ms, "cuts": row.cuts_ms}
        yield f"{label}: {', '.join(f'{name} {human_text.span(ms)} ms' for name, ms in parts.items() if any(ms))}"
    yield from _readings(estimates)


def _estimates(model: ModelReport) -> dict[str, Estimate]:
    """By the label of their row. Policies with the same partition share one."""
    rows: dict[str, Estimate | None] = {}
    if model.fix:
        rows = {"before": model.fix.estimate_before, "after": model.fix.estimate}
    else:
        for first, *others in grouped(model.results, _row).values():
            label = ", ".join(result.policy for result in (first, *others))
            if first.rests_on_emulation:
                label += " (emulated)"
            if old := first.old_estimate:
                is_at_other_sizes = first.estimate is None or first.estimate.sizes != old.sizes
                rows[f"old {label}{_at(old) if is_at_other_sizes else ''}"] = old
            rows[f"new {label}" if first.diff else label] = None if first.compile_error else first.estimate
    return {label: estimate for label, estimate in rows.items() if estimate}


def _row(result: Result) -> object:
    return result.segments, result.compile_error, result.rests_on_emulation, result.diff


def _with_what_could_be(estimates: dict[str, Estimate], model: ModelReport) -> dict[str, Estimate]:
    """Beside these rows, the cuts and the steps that stay in float32 show their price."""
    rows = dict(estimates)
    *_, last = estimates.values()
    if not any(row.total_ms == last.fused_ms for row in rows.values()):
        rows["if one engine"] = replace(last, engines_ms=last.fused_ms, pytorch_ms=_NONE, cuts_ms=_NONE)
    if model.fix and (model.fix.in_float32 or model.fix.has_lost_its_precision):
        rows["if all in half"] = replace(last, engines_ms=last.half_ms)
    return rows


def _title(estimates: dict[str, Estimate]) -> str:
    *_, last = estimates.values()
    gpu = GPUS[last.gpu].title if last.gpu in GPUS else last.gpu
    return f"Estimate for the {gpu}{_at(last)}, not a measurement"


def _at(estimate: Estimate) -> str:
    sizes = ", ".join(f"{name}={size}" for name, size in estimate.sizes.items())
    return f" at {sizes}" if sizes else ""


def _readings(estimates: dict[str, Estimate]) -> Iterator[str]:
    labels: dict[str, list[str]] = {}
    for label, estimate in estimates.items():
        if any(estimate.cuts_ms):
            labels.setdefault(_reading(estimate), []).append(label)
    for reading, names in labels.items():
        yield human_text.sentence(reading) if len(names) == len(estimates) else f"{', '.join(names)}: {reading}."
    if waits := human_text.a_few(
        titled(wait.op, wait.source) for estimate in estimates.values() for wait in estimate.waits
    ):
        yield f"No figure includes the wait for the GPU in {waits}. It can cost far more than a cut."
    if any(estimate.quantized for estimate in estimates.values()):
        yield "Quantized steps count as if they were not: the estimate claims no gain for INT8."


def _reading(estimate: Estimate) -> str:
    if estimate.waits:
        return "only `splitcheck time` can tell what the cuts cost, since a step waits for the GPU"
    if _is_below(estimate.work_ms, estimate.cuts_ms):
        return "the cuts dominate the model's work"
    if not _is_below(estimate.cuts_ms, estimate.work_ms):
        return "the ranges of the cuts and of the model's work overlap, so only `splitcheck time` can tell"
    if _is_below(estimate.fused_ms, estimate.work_ms):
        return "the cuts are small beside the model's work, but the steps in PyTorch would be much faster in an engine"
    return "the cuts are small beside the model's work"


def _is_below(lower: Span, higher: Span) -> bool:
    return lower[1] < higher[0]
