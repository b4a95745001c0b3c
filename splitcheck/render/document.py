"""A report as blocks, in the order that a person reads it."""

from collections.abc import Iterator

from splitcheck.render.blocks import RAISES, Block, Footer, Heading, Line, Link, Table, without_small_print
from splitcheck.render.causes import alike
from splitcheck.render.sections import (
    diff_blocks,
    drift_blocks,
    engine_blocks,
    estimate_blocks,
    fix_blocks,
    gate_blocks,
    partition_blocks,
    ship_blocks,
    toolchain_blocks,
    verify_blocks,
)
from splitcheck.report import Fix, ModelReport, Report, Source, human_text


def document(report: Report, verbose: bool = False) -> Iterator[Block]:
    blocks = _in_full(report, verbose)
    return blocks if verbose else without_small_print(blocks)


def _in_full(report: Report, verbose: bool) -> Iterator[Block]:
    groups = failures_first(report)
    if len(groups) != 1:
        yield from summary(report)
    for models in groups:
        if len(models) > 1:
            yield from _under_several(models)
            continue
        (model,) = models
        yield from model_blocks(model, with_key=len(groups) == 1)
        if model.toolchain not in (None, report.toolchain):
            yield Line(f"Audited with {model.toolchain}.", "quiet")
    yield from footer(report, verbose)


def failures_first(report: Report) -> list[list[ModelReport]]:
    return sorted(by_model(report), key=lambda models: all(model.gate.passed for model in models))


def by_model(report: Report) -> list[list[ModelReport]]:
    """Groups the neighbouring entries that are one file under different releases or targets."""
    groups: list[list[ModelReport]] = []
    for model in report.models:
        last = groups[-1] if groups else []
        is_another_view = last and last[0].path == model.path and not model.upgrade_from
        if is_another_view and human_text.title(model) not in map(human_text.title, last):
            last.append(model)
        else:
            groups.append([model])
    return groups


def _under_several(models: list[ModelReport]) -> Iterator[Block]:
    """One file under several toolchains: a table, what was checked under each, and the causes under the last."""
    yield Heading(models[0].path, 1, anchor=human_text.title(models[0]))
    yield from toolchain_blocks.blocks(models)
    for model in models[:-1]:
        if model.error is None and (checks := [*gate_blocks.blocks(model), *_measurements(model)]):
            yield from (Heading(human_text.title(model), 1), *checks)
    yield from model_blocks(models[-1], with_key=False)


def summary(report: Report) -> Iterator[Block]:
    yield Heading("Summary", 1)
    rows = (
        (
            Link(human_text.title(model), human_text.title(models[0])),
            gate_blocks.status_and_rules(model),
            _partitions(model),
        )
        for models in failures_first(report)
        for model in models
    )
    yield Table(("model", "gate", "engines + PyTorch segments"), tuple(rows))
    yield from partition_blocks.policy_key(report.models)
    if any(result.rests_on_emulation for model in report.models for result in model.results):
        yield Line("* Emulated: this Torch-TensorRT lacks the rules behind that result.", "warn")


def _partitions(model: ModelReport) -> str:
    groups = alike(model)
    cells = []
    for group in groups:
        result = group[0]
        sides = [result.diff.before, result.counts] if result.diff else [result.counts]
        cell = " → ".join(f"{side.engines} + {side.torch_segments}" for side in dict.fromkeys(sides))
        if len(groups) > 1 or all(result.policy != "stock" for result in group):
            cell += f" ({human_text.policies(group)})"
        cells.append(f"{cell}, {RAISES}" if result.compile_error else cell)
    return "; ".join(cells)


def footer(report: Report, verbose: bool = False) -> Iterator[Block]:
    yield from (Line(text, "warn") for text in gate_blocks.unused_waivers(report))
    yield from (Footer(text, "quiet") for text in general_notes(report, verbose))
    last_line = _toolchains(report, verbose)
    if report.shard:
        last_line += f"; shard {report.shard.index} of {report.shard.count}"
    yield Footer(last_line, "quiet")


def _toolchains(report: Report, verbose: bool) -> str:
    names = dict.fromkeys(model.toolchain.name for model in report.models if model.toolchain and model.toolchain.named)
    if len(names) > 1:
        return f"torch {report.toolchain.torch}, Torch-TensorRT {', '.join(names)}"
    if verbose:
        return str(report.toolchain)
    return report.toolchain.in_brief


def general_notes(report: Report, verbose: bool = False) -> Iterator[str]:
    """The notes that are said once, however many models they are about."""
    if any(source and source.helpers for model in report.models for source in _sources(model)):
        yield "To get the lines inside helpers, export with `splitcheck.export` in place of `torch.export.export`."
    on_cpu = [model for model in report.models if model.exported_on == "cpu"]
    if moved := [model for model in on_cpu if model.device == "cuda"]:
        yield f"{_subject(moved, report)} is a CPU export, and the answer is for the program once moved to the GPU."
    if unmoved := [model for model in on_cpu if model.device != "cuda"]:
        if verbose:
            why = ", in which .cpu() steps and CUDA-only lowering cannot be seen"
        else:
            why = ""
        advice = "If you compile it on a GPU, add --device cuda."
        if all(model.fix for model in unmoved):
            advice = "The call does not move it: you asked so, or a step may run only on the CPU, with inputs there."
        yield f"{_subject(unmoved, report)} is a CPU export{why}. {advice}"


def _sources(model: ModelReport) -> Iterator[Source | None]:
    yield from (violation.source for violation in model.gate.violations)
    for result in () if model.fix else model.results:
        yield result.compile_error_source
        yield from (source for cause in result.causes for source in (cause.source, cause.library_source))


def _subject(models: list[ModelReport], report: Report) -> str:
    paths = dict.fromkeys(model.path for model in models)
    audited = {model.path for model in report.models if model.error is None}
    if len(audited) == 1:
        return "This"
    if len(paths) < len(audited):
        return f"Each of {', '.join(paths)}"
    return "Each model"


def model_blocks(model: ModelReport, with_key: bool = True) -> Iterator[Block]:
    yield Heading(human_text.title(model), 1, anchor=human_text.title(model))
    if model.error is not None:
        yield Line(f"Not audited. {model.error}", "bad")
        return
    is_a_diff = any(result.diff for result in model.results)
    verdict = list(gate_blocks.blocks(model))
    yield from verdict
    if any(isinstance(block, Heading) for block in verdict):
        yield Heading("What changed" if is_a_diff else "What you get")
    yield from (Line(text, "warn") for text in partition_blocks.warnings(model))
    if model.fix:
        yield from _fixed(model, model.fix)
        return
    yield from diff_blocks.blocks(model) if is_a_diff else partition_blocks.outcome(model)
    yield from _measurements(model)
    if not is_a_diff:
        yield from partition_blocks.details(model, with_key)
    yield from (Line(note, "quiet") for note in partition_blocks.notes(model))


def _fixed(model: ModelReport, fix: Fix) -> Iterator[Block]:
    yield from fix_blocks.result(fix)
    yield from estimate_blocks.blocks(model)
    yield from fix_blocks.changes(fix)
    yield from fix_blocks.checks(fix)
    yield from (Line(note, "quiet") for note in partition_blocks.notes(model))
    yield from fix_blocks.call(fix)
    yield from fix_blocks.gate_command(fix)


def _measurements(model: ModelReport) -> Iterator[Block]:
    yield from estimate_blocks.blocks(model)
    yield from engine_blocks.builds(model)
    yield from verify_blocks.blocks(model)
    yield from ship_blocks.blocks(model)
    yield from engine_blocks.timings(model)
    yield from drift_blocks.blocks(model)
