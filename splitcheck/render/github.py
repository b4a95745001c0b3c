"""Workflow commands that GitHub Actions shows as annotations. It shows ten of each level per step."""

import itertools
from collections.abc import Iterator
from pathlib import PurePath

from splitcheck.core import files
from splitcheck.render.blocks import inside_a_helper
from splitcheck.render.causes import Cause, causes, cautions
from splitcheck.render.document import general_notes
from splitcheck.render.sections import estimate_blocks
from splitcheck.render.sections.cause_blocks import circumstances, remedy
from splitcheck.render.sections.diff_blocks import described
from splitcheck.render.sections.engine_blocks import conclusions, platform
from splitcheck.render.sections.gate_blocks import emulated_pass, rule_of, unused_waivers, verdict, was_judged
from splitcheck.render.sections.partition_blocks import notes, warnings
from splitcheck.render.sections.verify_blocks import in_words, worst_outputs
from splitcheck.report import SIMULATION, ModelReport, Report, Source, WayOut, human_text

SHOWN = 10
LONGEST = 4096
"""GitHub cuts a message after this many characters, and says nothing."""
Annotation = tuple[str, str, str, Source | None]
"""Level, title, message and place."""


def render(report: Report) -> str:
    found = [verdict for model in report.models for verdict in _verdicts(model)]
    found += [("warning", "unused waiver", text, None) for text in unused_waivers(report)]
    found.append(("notice", "toolchain", "\n".join([str(report.toolchain), *general_notes(report)]), None))
    found += [detail for model in report.models for detail in _details(model)]
    lines = []
    for level in ("error", "warning", "notice"):
        mine = [annotation for annotation in found if annotation[0] == level]
        if len(mine) > SHOWN:  # the rest go into the last one that will show
            rest = "\n".join(f"{title}: {message}" for _, title, message, _ in mine[SHOWN - 1 :])
            mine[SHOWN - 1 :] = [(level, f"{len(mine) - SHOWN + 1} more", rest, None)]
        lines += [_command(*annotation) for annotation in mine]
    return "".join(lines)


def _verdicts(model: ModelReport) -> Iterator[Annotation]:
    if model.error is not None:
        yield "error", "not audited", f"{human_text.title(model)}: {model.error}", None
        return
    for violation in model.gate.violations:
        yield _located("error", rule_of(violation), model, violation.message, violation.source)
    if model.gate.emulated:
        yield "warning", "passed only on an emulated policy", f"{human_text.title(model)}: {emulated_pass(model)}", None


def _details(model: ModelReport) -> Iterator[Annotation]:
    name = human_text.title(model)
    diffs = [result.diff for result in model.results if result.diff]
    for change in dict.fromkeys(change for diff in diffs for change in diff.changes):
        message = f"{', '.join(change.codes)} on {change.op}. {described(change)}"
        if change.kind == "removed":
            yield "notice", "cut removed", f"{name}: {message}", change.old_source
        else:
            yield _located("warning", f"cut {change.kind}", model, message, change.source)
    if not diffs:
        for cause in causes(model):
            what = " ".join([f"{name}: {cause.reasons[0].message}.", *circumstances(cause, model)])
            message = "\n".join([what, *inside_a_helper(cause.first.source), _remedy(cause, model)])
            state = {None: "", True: "known ", False: "new "}[cause.known]
            yield "notice" if cause.known else "warning", state + cause.code, message, cause.first.source
    errors = dict.fromkeys((result.compile_error, result.compile_error_source) for result in model.results)
    yield from (_located("warning", "compile() raises", model, error, source) for error, source in errors if error)
    yield from (("warning", caution.code, f"{name}: {caution.message}", caution.source) for caution in cautions(model))
    if lines := list(_summary(model)):
        yield "notice", name, "\n".join(lines), None


def _located(level: str, title: str, model: ModelReport, message: str, source: Source | None) -> Annotation:
    lines = [f"{human_text.title(model)}: {message}", *inside_a_helper(source), *_remedies(model, source)]
    return level, title, "\n".join(dict.fromkeys(lines)), source


def _remedies(model: ModelReport, source: Source | None) -> Iterator[str]:
    """What the report offers for the trouble at this line."""
    ways: list[WayOut] = []
    for result in model.results:
        if result.conversion and source == result.compile_error_source:
            ways += result.conversion.ways_out
        if result.verification and source == result.verification.source:
            ways += result.verification.ways_out
        if source is None:
            ways += (way for route in result.shipping for way in route.ways_out)
    if source in [node.source for node in model.narrowed] + [caution.source for caution in cautions(model)]:
        ways += model.ways_out
    yield from (f"A way out: {way.type_this}" for way in ways)
    if not ways:
        yield from (_remedy(cause, model) for cause in causes(model) if cause.first.source == source)


def _remedy(cause: Cause, model: ModelReport) -> str:
    """Only an audit tries remedies. Where none was tried, it is the usual one."""
    return remedy(cause).text if model.advice or cause.first.fixed_by else cause.remedy


def _summary(model: ModelReport) -> Iterator[str]:
    if model.error is None and was_judged(model.gate):
        yield verdict(model)
    yield from (*warnings(model), *notes(model), *model.gate.notes)
    for result in model.results:
        yield f"{human_text.labelled(result)}: {human_text.partition(result.counts)}"
        yield from (f"{check.name}: {str(check) or 'passed'}" for check in result.checks if check.was_asked_for)
        if result.verification:
            yield from map(in_words, worst_outputs(result.verification.outputs))
            yield from result.verification.notes
        if result.timing:
            yield f"{result.timing.median_ms:.3f} ms on {platform(result.timing)}"
            yield from (conclusion.text for conclusion in conclusions(result.timing))
    if any(result.verification for result in model.results):
        yield SIMULATION
    yield from estimate_blocks.lines(model)


def _command(level: str, title: str, message: str, source: Source | None) -> str:
    properties = {"title": f"splitcheck: {title}"}
    if source:
        inside = PurePath(source.file).is_absolute() and not (path := files.relative(source.file)).startswith("..")
        properties |= {"file": path if inside else source.file, "line": str(source.line)}
    listed = (f"{key}={_escape(value).replace(':', '%3A').replace(',', '%2C')}" for key, value in properties.items())
    return f"::{level} {','.join(listed)}::{_escape(_fitted(message))}\n"


def _fitted(message: str) -> str:
    """Whole lines as far as they fit, and then how many do not."""
    lines = message.split("\n")
    if len(_escape(message)) <= LONGEST:
        return message
    room = LONGEST - 100  # for the last line
    ends = itertools.accumulate(len(_escape(f"{line}\n")) for line in lines)
    kept = lines[: sum(end <= room for end in ends)] or [f"{lines[0][: room // 6]}…"]  # an escape takes up to six
    rest = human_text.count(len(lines) - len(kept), "more line")
    return "\n".join([*kept, f"Cut here, with {rest} to go. The markdown and html formats have it all."])


def _escape(text: str) -> str:
    return human_text.printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))
