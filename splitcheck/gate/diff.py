"""Two reports as one: the new, with what changed, and a gate that fails where it is worse by a baseline's rules."""

from collections.abc import Iterator
from dataclasses import replace

from splitcheck.errors import SplitcheckError, UsageError
from splitcheck.gate.baseline import circumstances, lost_inputs, record_of
from splitcheck.gate.judge import judge, violations_of, waiver_uses
from splitcheck.gate.limits import Limits
from splitcheck.gate.regressions import growth, regressions
from splitcheck.gate.scope import with_scope
from splitcheck.report import Check, Diff, Estimate, Gate, ModelReport, Report, Result, Status, Violation, human_text
from splitcheck.report.checks import statuses
from splitcheck.report.compare import changes, with_known_causes

_SIDE = "the old side"


def diff(old: Report, new: Report, policies: list[str], limits: Limits, lack: str | None = None) -> Report:
    """Compares two reports under the named policies: by default `stock`, or else those that both have.

    `lack` says why one side's checks could not be repeated on the other.
    """
    for name, shard in (("old", old.shard), ("new", new.shard)):
        if shard and shard.count > 1:
            raise SplitcheckError(
                f"The {name} report is shard {shard.index} of {shard.count}, so some models are unchecked. "
                "Join them with `splitcheck merge` first."
            )
    olds = _with_toolchains(old)
    news = _with_toolchains(new)
    if not news:
        raise SplitcheckError("The new report has no models. Merge the shards first.")
    pairs = [(_counterpart(model, olds, news), model) for model in news]
    models = [_compared(before, after, policies, limits, lack) for before, after in pairs]
    if gone := [human_text.title(entry) for entry in olds if not any(entry is before for before, _ in pairs)]:
        gate = replace(models[-1].gate, notes=(*models[-1].gate.notes, f"Only {_SIDE} has {', '.join(gone)}."))
        models[-1] = replace(models[-1], gate=gate)
    return Report(toolchain=new.toolchain, models=tuple(models))


def _with_toolchains(report: Report) -> list[ModelReport]:
    """An older report names its toolchain only at the top."""
    return [replace(model, toolchain=model.toolchain or report.toolchain) for model in report.models]


def _counterpart(model: ModelReport, olds: list[ModelReport], news: list[ModelReport]) -> ModelReport | None:
    """The old entry for a model: by path where a side has several files, and by toolchain where a file has several."""
    is_one_file = all(len({entry.path for entry in side}) == 1 for side in (olds, news))
    same_file = [entry for entry in olds if is_one_file or entry.path == model.path]
    if len(same_file) == 1:
        return same_file[0]
    candidates = [entry for entry in same_file if _toolchain(entry) == _toolchain(model)]
    rivals = [entry for entry in news if (entry.path, _toolchain(entry)) == (model.path, _toolchain(model))]
    turn = next(index for index, entry in enumerate(rivals) if entry is model)  # a config may list a file twice
    return next(iter(candidates[turn:]), None)


def _toolchain(model: ModelReport) -> str:
    assert model.toolchain
    return model.toolchain.name


def _compared(
    old: ModelReport | None, new: ModelReport, policies: list[str], limits: Limits, lack: str | None
) -> ModelReport:
    new = replace(new, advice=(), eager=None, resizes=None, onnx=None, fix=None)
    if old and old.error is not None and new.error is None:
        new = replace(new, error=f"{_SIDE.capitalize()}, {old.path}, was not audited: {old.error}", results=())
    if new.error is not None:
        return replace(new, gate=judge(new, limits, ()))
    if old is None:
        return replace(new, gate=Gate(False, (Violation("diff", f"{_SIDE} has no entry for this model"),)))
    results: list[Result] = []
    violations: list[Violation] = []
    notes: list[str] = []
    if lack:
        message = f"the checks of the report could not be repeated with its limits, inputs and ranges: {lack}"
        violations.append(Violation("diff-unchecked", message, unanswered=True))
    if old.inputs is None or new.inputs is None:
        notes.append("The inputs were not compared: a report from an older splitcheck does not record them.")
    for before, after in _by_policy(old, new, policies):
        then = record_of(old, before)
        now = record_of(new, after)
        found = Diff(old.path, before.counts, before.crossing_bytes, tuple(changes(then, after)))
        old_estimate = _comparable_estimate(before, after)
        if after.estimate and not old_estimate and not before.compile_error:
            notes.append(f"There is no estimate for {_SIDE}, whose report was not written with this --gpu.")
        results.append(replace(with_known_causes(then, after), diff=found, timing=None, old_estimate=old_estimate))
        worse = [*regressions(then, after, limits.waivers, _SIDE), *lost_inputs(then, now, _SIDE)]
        violations += [Violation("diff", message, after.policy, source) for message, source in worse]
        violations += _worse_checks(old.checks_of(before), new.checks_of(after), after.policy)
        notes += [*circumstances(then, now, _SIDE), *growth(then, after), *_checks_left_out(before, after)]
        if before.verification and after.verification:
            notes += _asked_otherwise(old, new)
    names = tuple(result.policy for result in results)
    is_emulated = not violations and "stock" not in names and any(result.rests_on_emulation for result in results)
    waivers = tuple(waiver_uses(limits, results))
    gate = Gate(not violations, tuple(violations), names, is_emulated, waivers, tuple(dict.fromkeys(notes)))
    return replace(new, results=tuple(results), gate=with_scope(gate, results))


def _comparable_estimate(before: Result, after: Result) -> Estimate | None:
    if before.estimate and after.estimate and before.estimate.gpu == after.estimate.gpu and not before.compile_error:
        return before.estimate
    return None


def _worse_checks(old: list[Check], new: list[Check], policy: str) -> list[Violation]:
    """A check that the old side lacks counts as passed there, unless it runs only when it is asked for."""
    before = statuses(old)
    worse = [check for check in (*old, *new) if check.rule == "unreliable"]  # no comparison with it is sound
    for check in new:
        is_comparable = check.name in before or not check.was_asked_for
        if is_comparable and check.status > before.get(check.name, Status.PASSED):
            worse.append(check)
    required = {check.rule for check in worse if check.was_asked_for}
    return violations_of(worse, policy, required)


def _checks_left_out(before: Result, after: Result) -> Iterator[str]:
    for check in before.checks:
        if check.name not in statuses(after.checks):
            yield f"The {check.name} could not be compared: only {_SIDE} has that check."


def _asked_otherwise(old: ModelReport, new: ModelReport) -> Iterator[str]:
    if old.asked is None or new.asked is None:
        yield (
            "A report from an older splitcheck does not record the limits, inputs and ranges that it was verified "
            "with, so the two verdicts may answer different questions. Write that report again."
        )
    elif others := [name for name in old.asked | new.asked if old.asked.get(name) != new.asked.get(name)]:
        yield f"The two sides were not asked the same: they differ in {', '.join(others)}."


def _by_policy(old: ModelReport, new: ModelReport, policies: list[str]) -> Iterator[tuple[Result, Result]]:
    before = {result.policy: result for result in old.results}
    after = {result.policy: result for result in new.results}
    shared = [name for name in after if name in before]
    wanted = policies or (["stock"] if "stock" in shared else shared)
    if not wanted or not set(wanted) <= set(shared):
        raise UsageError(
            f"{old.path} has results for {', '.join(before)}, and {new.path} for {', '.join(after)}. "
            "Name a policy that both have, or write the reports again."
        )
    return ((before[name], after[name]) for name in wanted)
