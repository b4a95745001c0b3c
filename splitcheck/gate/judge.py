"""Holding one model's report against the limits."""

from collections.abc import Collection, Iterable, Iterator

from splitcheck.gate.findings import first_cause
from splitcheck.gate.limits import Case, Limits
from splitcheck.gate.scope import with_scope
from splitcheck.report import Fix, Gate, ModelReport, Result, Shipping, Violation, WaiverUse, human_text
from splitcheck.report.verdict import UNBUILT, UNSHIPPED, UNVERIFIED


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
    results, is_gated = [result for result in model.results if result.policy in covered], bool(limits.rules)
    violations = [*_failures(model, limits), *_verdicts(model, limits), *_recipe(model.fix), *regressions]
    violations += [found for result in results for found in _unshipped(result.shipping, result.policy)]
    is_shipped = any(result.shipping for result in results)
    must_compile = is_gated or model.settings.get("require_full_compilation")
    for result in results:
        if result.compile_error and (must_compile or result.builds is not None or result.verification):
            message = f"compile() raises: {result.compile_error}"
            violations.append(Violation("compile", message, result.policy, result.compile_error_source))
        if (is_gated or is_shipped or result.builds is not None) and not result.verification:  # a verdict says it too
            violations += narrowed_dimensions(model, result)
    for result in results if is_gated else ():
        violations += _past_the_limits(Case(model, result, limits.waivers), limits)
    if model.unreliable and (is_gated or is_shipped):
        violations += [Violation("unreliable", model.unreliable, result.policy) for result in results]
    if model.upgrade_from and is_gated:
        notes = (*notes, human_text.upgrade_needed(model))
    only_emulated = "stock" not in covered and any(result.rests_on_emulation for result in results)
    gate = Gate(
        passed=not violations,
        violations=tuple(violations),
        policies=tuple(result.policy for result in results if is_gated),
        emulated=is_gated and not violations and only_emulated,
        waivers=tuple(waiver_uses(limits, results)),
        notes=(*notes, *_weights_notes(model, limits, covered)),
    )
    was_judged = is_gated or is_shipped or any(result.verification or result.builds for result in results)
    return with_scope(gate, results) if was_judged else gate


def narrowed_dimensions(model: ModelReport, result: Result) -> list[Violation]:
    return [Violation("dimension", f"{node.op}: {node.message}", result.policy, node.source) for node in model.narrowed]


def _past_the_limits(case: Case, limits: Limits) -> Iterator[Violation]:
    result = case.result
    if result.engines == 0:
        message, source = first_cause("found no engine; a gated model needs at least 1", result)
        yield Violation("no-engine", message, result.policy, source)
    if "time" in limits.needs and not (result.timing and result.timing.against_eager):
        yield Violation("time", "there is a limit on timing, and this policy was not timed", result.policy)
    for rule, value in limits.rules:
        for message, source in rule.check(value, case) if rule.check else ():
            yield Violation(rule.name, message, result.policy, source)


def waiver_uses(limits: Limits, results: list[Result]) -> Iterator[WaiverUse]:
    fallbacks = [fallback for result in results for outer in result.fallbacks for fallback in (outer, *outer.inside)]
    for waiver in limits.waivers:
        matches = sum(any(waiver.covers(node, reason.code) for reason in node.reasons) for node in fallbacks)
        yield WaiverUse(waiver.target, waiver.note, matches)


def _failures(model: ModelReport, limits: Limits) -> Iterator[Violation]:
    """What fails with no limit set."""
    for result in model.results:
        for number, build in enumerate(result.builds or (), 1):
            if build.unchecked:
                rule = "build" if limits.require_build else UNBUILT
                yield Violation(rule, f"engine {number} is unchecked: {build.error}", result.policy, build.source)
            elif not build.ok:
                node = f", at node {build.node}" if build.node else ""
                message = f"engine {number} does not build{node}: {build.error}"
                yield Violation("build", message, result.policy, build.source)
    if model.onnx:
        for mismatch in model.onnx.mismatches:
            yield Violation("onnx", mismatch.message, source=mismatch.source)
        for name in model.onnx.unpaired:
            yield Violation("onnx", f"{name} is unchecked: it could not be held against a resize on the other side")


def _verdicts(model: ModelReport, limits: Limits) -> Iterator[Violation]:
    for result in model.results:
        if (found := result.verification) and found.verdict != "agrees":
            rule = "verify" if found.verdict == "differs" or limits.require_verify else UNVERIFIED
            yield Violation(rule, human_text.verdict(found), result.policy, found.source)


def _unshipped(routes: Iterable[Shipping], policy: str | None) -> Iterator[Violation]:
    for found in routes:
        if found.verdict == "fails":
            yield Violation("ship", f"{found.route} fails: {found.message}", policy)
        elif found.verdict == "unchecked":
            yield Violation(UNSHIPPED, f"{found.route} is unchecked: {found.message}", policy)


def _recipe(fix: Fix | None) -> Iterator[Violation]:
    """What is wrong with the recipe of `fix`, which promises one that works only with --precision or --ship-as."""
    yield from _unshipped(fix.shipping if fix else (), None)
    if fix and fix.precision and fix.compile_error:
        yield Violation("compile", f"no recipe was found with which compile() works: {fix.compile_error}")
    elif fix and fix.precision and (found := fix.verification) and found.verdict != "agrees":
        rule = "verify" if found.verdict == "differs" else UNVERIFIED
        yield Violation(rule, f"with the best recipe, {human_text.verdict(found)}", None, found.source)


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
