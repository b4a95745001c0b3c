"""Holding one model's report against the limits."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from splitcheck.gate.limits import Limits, names_operator
from splitcheck.reasons import CASUALTY
from splitcheck.report import (
    CPU_UINT8_KERNEL,
    FLOAT32_WEIGHTS,
    FLOAT64_WEIGHTS,
    Fallback,
    Gate,
    ModelReport,
    Result,
    Source,
    Violation,
    WaiverUse,
)
from splitcheck.wording import count

_Hit = tuple[str, str, Source | None]
"""The rule, what it found, and where."""


def judge(
    model: ModelReport,
    limits: Limits,
    covered: Collection[str],
    regressions: Iterable[Violation] = (),
    notes: Iterable[str] = (),
) -> Gate:
    """`regressions` and `notes` come from the baseline."""
    if model.error is not None:
        return Gate(False, (Violation("audit", "the model could not be audited"),))
    results = [result for result in model.results if result.policy in covered]
    violations = [*_failures(model), *regressions]
    must_compile = limits.is_set or model.settings.get("require_full_compilation")
    for result in results:
        if result.compile_error and (must_compile or result.builds is not None):
            violations.append(Violation("compile", f"compile() raises: {result.compile_error}", result.policy))
    for result in results if limits.is_set else ():
        for check in (_counts, _denied, _timing):
            violations += check(result, limits)
        violations += _flips(model, result, limits)
    fallbacks = [each for result in results for fallback in result.fallbacks for each in (fallback, *fallback.inside)]
    waivers = [
        WaiverUse(
            waiver.target,
            waiver.note,
            sum(any(waiver.covers(each, r.code) for r in each.reasons) for each in fallbacks),
        )
        for waiver in limits.waivers
    ]
    only_emulated = "stock" not in covered and any(result.emulated for result in results)
    return Gate(
        passed=not violations,
        violations=tuple(violations),
        policies=tuple(result.policy for result in results if limits.is_set),
        emulated=limits.is_set and not violations and only_emulated,
        waivers=tuple(waivers),
        notes=(*notes, *_weights_note(model, limits, covered)),
    )


def first_cause(result: Result) -> tuple[str, Source | None]:
    """A clause that names where the first cut comes from, and that place."""
    for fallback in result.fallbacks:
        if fallback.causes:
            return f"; the first cause is {fallback.causes[0].code} on {fallback.op}", fallback.source
    return ("; too few operators for min_block_size", result.fallbacks[0].source) if result.fallbacks else ("", None)


def _failures(model: ModelReport) -> Iterator[Violation]:
    """What fails with no limit set."""
    for result in model.results:
        for number, build in enumerate(result.builds or (), 1):
            if not build.ok:
                node = f", at node {build.node}" if build.node else ""
                yield Violation(
                    "build", f"engine {number} does not build{node}: {build.error}", result.policy, build.source
                )
    if model.onnx:
        for mismatch in model.onnx.mismatches:
            yield Violation("onnx", mismatch.message, source=mismatch.source)
        for name in model.onnx.unpaired:
            yield Violation("onnx", f"{name} is unchecked: it could not be held against a resize on the other side")


def _counts(result: Result, limits: Limits) -> Iterator[Violation]:
    found = {}
    if result.engines == 0:
        found["no-engine"] = "found no engine; a gated model needs at least 1"
    if limits.max_engines is not None and result.engines > limits.max_engines:
        found["max-engines"] = f"found {count(result.engines, 'engine')}; the limit is {limits.max_engines}"
    if limits.max_torch_segments is not None and result.torch_segments > limits.max_torch_segments:
        found["max-torch-segments"] = (
            f"found {count(result.torch_segments, 'PyTorch segment')}; the limit is {limits.max_torch_segments}"
        )
    if limits.min_engine_share is not None and result.engine_share < limits.min_engine_share:
        found["min-engine-share"] = (
            f"found {result.engine_share:.2%} of operators in engines; the least is {limits.min_engine_share:.2%}"
        )
    cause, source = first_cause(result)
    return (Violation(rule, message + cause, result.policy, source) for rule, message in found.items())


def _denied(result: Result, limits: Limits) -> Iterator[Violation]:
    hits = Counter(
        hit
        for fallback in result.fallbacks
        for hit in (*_denied_reasons(fallback, limits), *_denied_operators(fallback, limits))
    )
    for (rule, what, source), nodes in hits.items():
        yield Violation(rule, f"found {what}, at {count(nodes, 'node')}; none is allowed", result.policy, source)


def _denied_reasons(fallback: Fallback, limits: Limits) -> Iterator[_Hit]:
    own = limits.unwaived(fallback)
    yield from (("deny", f"{code} on {fallback.op}", fallback.source) for code in own if code in limits.deny)
    for inner, codes in limits.unwaived_inside(fallback):
        for code in codes:
            if code in limits.deny and code not in (*own, CASUALTY):
                yield "deny", f"{code} on {inner.op}, inside {fallback.op}", inner.source


def _denied_operators(fallback: Fallback, limits: Limits) -> Iterator[_Hit]:
    for each in (fallback, *fallback.inside):
        codes = limits.unwaived(each)
        if codes and any(names_operator(name, each) for name in limits.deny_ops):
            what = f"{each.op} in PyTorch ({', '.join(codes)})"
            if each is not fallback:
                what += f", inside {fallback.op}"
            if each.written_as not in (None, each.op):
                what += f", written as {each.written_as}"
            yield "deny-op", what, each.source


def _timing(result: Result, limits: Limits) -> Iterator[Violation]:
    timing, found = result.timing, {}
    if timing is None or timing.against_eager is None:
        if limits.needs_timing:
            yield Violation("time", "there is a limit on timing, and this policy was not timed", result.policy)
        return
    if limits.max_ms is not None and timing.median_ms > limits.max_ms:
        found["max-ms"] = f"found a median of {timing.median_ms:.4g} ms; the limit is {limits.max_ms:g}"
    if limits.min_speedup is not None and (best := timing.speedups[0]).low < limits.min_speedup:
        interval = f"{best.low:.2f} to {best.high:.2f}"
        found["min-speedup"] = f"found a speed-up over {best.over} of {interval}; the least is {limits.min_speedup:g}"
    error = timing.against_eager.max_error
    if limits.max_error is not None and (error is None or error > limits.max_error):
        what = "outputs that differ in shape or NaN" if error is None else f"an error of {error:.3g}"
        found["max-error"] = f"found {what} against eager PyTorch; the limit is {limits.max_error:g}"
    yield from (Violation(rule, message, result.policy) for rule, message in found.items())


def _weights_note(model: ModelReport, limits: Limits, covered: Collection[str]) -> Iterator[str]:
    """A policy's weights are splitcheck's own, even where its partition is not emulated."""
    antialiased = any(resize.antialias for resize in model.resizes or ())
    if limits.max_uint8_flips is not None and antialiased and set(covered) != {"stock"}:
        yield (
            "A policy's resize weights are the simulated CUDA kernel's own, so the share of pixels that they change is "
            "zero by construction. What TensorRT's order of summing changes is unchecked."
        )
    if limits.max_uint8_flips is not None and antialiased and "stock" not in covered:
        yield (
            "The share of changed pixels was judged with emulated float32 weights, which you get only inside "
            "`splitcheck.policy(...)` or after `splitcheck fix`. Add `--policy stock` to judge a plain compile's."
        )


def _flips(model: ModelReport, result: Result, limits: Limits) -> Iterator[Violation]:
    """Judges each resize as if it were fused: with the policy's weights, and in float where it works on uint8."""
    weights = FLOAT64_WEIGHTS if result.policy == "stock" else FLOAT32_WEIGHTS
    changes = {weights: f"with {weights}", CPU_UINT8_KERNEL: "in float, where it now works on uint8"}
    for resize in model.resizes or ():
        for name, how in changes.items():
            share = resize.against[name].uint8_flips if name in resize.against else 0
            if limits.max_uint8_flips is not None and share > limits.max_uint8_flips:
                message = (
                    f"found {share:.4%} of pixels changed by {resize.node} {how}; "
                    f"the limit is {limits.max_uint8_flips:.4%}"
                )
                yield Violation("max-uint8-flips", message, result.policy, resize.source)
