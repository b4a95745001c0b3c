"""Holding one model's report against the limits."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from splitcheck.gate.findings import first_cause
from splitcheck.gate.limits import Case, Limits
from splitcheck.gate.scope import with_scope
from splitcheck.report import Check, Fix, Gate, ModelReport, Result, Status, Violation, WaiverUse, human_text


def judge(
    model: ModelReport,
    limits: Limits,
    covered: Collection[str],
    regressions: Iterable[Violation] = (),
    notes: Iterable[str] = (),
) -> Gate:
    """Holds one model's report to the limits. `regressions` and `notes` come from the baseline."""
    if model.error is not None:
        return Gate(False, (Violation("audit", "the model could not be audited"),))
    if model.fix:
        return replace(_judge_recipe(model, model.fix, limits), notes=tuple(notes))
    results = [result for result in model.results if result.policy in covered]
    has_limits = bool(limits.rules)
    is_judged = has_limits or any(map(_has_a_demand, results)) or _must_be_one_engine(model)
    violations = [*_onnx_mismatches(model), *regressions]
    for result in model.results:
        checks = model.checks_of(result)
        if not (is_judged and result.policy in covered):
            checks = [check for check in checks if check.was_asked_for]
        violations += violations_of(checks, result.policy, limits.required)
        if has_limits and result.policy in covered:
            violations += _past_the_limits(Case(model, result, limits.waivers), limits)
    if model.upgrade_from and has_limits:
        notes = (*notes, human_text.upgrade_needed(model))
    only_emulated = "stock" not in covered and any(result.rests_on_emulation for result in results)
    gate = Gate(
        passed=not violations,
        violations=tuple(violations),
        policies=tuple(result.policy for result in results if has_limits),
        emulated=is_judged and not violations and only_emulated,
        waivers=tuple(waiver_uses(limits, results)),
        notes=(*notes, *_weights_notes(model, limits, covered)),
    )
    if is_judged:
        return with_scope(gate, results)
    return gate


def violations_of(checks: Iterable[Check], policy: str | None, required: Collection[str] = ()) -> list[Violation]:
    """What the checks come to. One that is unchecked fails if its rule is `required`."""
    violations = []
    for check in checks:
        is_unchecked = check.status == Status.UNCHECKED
        if check.status == Status.FAILED or (is_unchecked and check.rule in required):
            violations.append(Violation(check.rule, str(check), policy, check.source))
        elif is_unchecked and check.was_asked_for:
            violations.append(Violation(f"{check.rule}-unchecked", str(check), policy, check.source, unanswered=True))
    return list(dict.fromkeys(violations))


def _has_a_demand(result: Result) -> bool:
    """Whether the user asked for a check of it, such as `verify`."""
    return result.builds is not None or any(check.was_asked_for for check in result.checks)


def _must_be_one_engine(model: ModelReport) -> bool:
    return bool(model.settings.get("require_full_compilation"))


def _judge_recipe(model: ModelReport, fix: Fix, limits: Limits) -> Gate:
    """`fix` promises a recipe that works only where the user said what it is for."""
    has_a_reference = "reference" in (model.asked or {})
    if not (fix.precision or fix.shipping or limits.rules or has_a_reference or _must_be_one_engine(model)):
        return Gate()
    violations = violations_of(model.checks_of(fix), None)
    return Gate(not violations, tuple(violations))


def _past_the_limits(case: Case, limits: Limits) -> Iterator[Violation]:
    result = case.result
    if result.engines == 0:
        message, source = first_cause("found no engine; a gated model needs at least 1", result)
        yield Violation("no-engine", message, result.policy, source)
    if "time" in limits.needs and not (result.timing and result.timing.against_eager):
        yield Violation("time", "there is a limit on timing, and this policy was not timed", result.policy)
    for rule, value in limits.rules:
        if rule.check is None:
            continue
        for message, source in rule.check(value, case):
            yield Violation(rule.name, message, result.policy, source)


def waiver_uses(limits: Limits, results: list[Result]) -> Iterator[WaiverUse]:
    fallbacks = [fallback for result in results for outer in result.fallbacks for fallback in (outer, *outer.inside)]
    for waiver in limits.waivers:
        matches = sum(any(waiver.covers(node, reason.code) for reason in node.reasons) for node in fallbacks)
        yield WaiverUse(waiver.target, waiver.note, matches)


def _onnx_mismatches(model: ModelReport) -> Iterator[Violation]:
    if model.onnx is None:
        return
    for mismatch in model.onnx.mismatches:
        yield Violation("onnx", mismatch.message, source=mismatch.source)
    for name in model.onnx.unpaired:
        yield Violation("onnx", f"{name} is unchecked: it could not be held against a resize on the other side")


def _weights_notes(model: ModelReport, limits: Limits, covered: Collection[str]) -> Iterator[str]:
    """Notes that a policy's resize weights are splitcheck's own, even where its partition is not emulated."""
    if limits.max_uint8_flips is None or not any(resize.antialias for resize in model.resizes or ()):
        return
    if set(covered) != {"stock"}:
        yield (
            "A policy's resize weights are the simulated CUDA kernel's own, so the share of pixels that they change is "
            "zero by construction. What TensorRT's order of summing changes is unchecked."
        )
    if "stock" not in covered:
        yield (
            "The share of changed pixels was judged with emulated float32 weights, which you get only inside "
            "`splitcheck.policy(...)` or after `splitcheck fix`. Add `--policy stock` to judge a plain compile's."
        )
