"""What a gate can ask for. A limit is a field of `Limits`, with the function here that checks it."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from splitcheck.core.fields import (
    COMPARING,
    GATED,
    File,
    Flag,
    Many,
    Names,
    Operator,
    Paths,
    ReasonCode,
    Section,
    Share,
)
from splitcheck.core.jobs import EVERY_OUTPUT
from splitcheck.core.reasons import SMALL_BLOCK
from splitcheck.gate.findings import Finding, first_cause
from splitcheck.gate.waivers import Waiver, names_operator, unwaived
from splitcheck.report import CPU_UINT8_KERNEL, FLOAT32_WEIGHTS, FLOAT64_WEIGHTS, ModelReport, Result
from splitcheck.report.human_text import count, size


@dataclass(frozen=True)
class Case:
    """What a limit is held against: one model under one policy."""

    model: ModelReport
    result: Result
    waivers: list[Waiver]


@dataclass(frozen=True)
class Limit:
    name: str
    check: Callable[[Any, Case], Iterable[Finding]] | None = None
    """Given the limit's value. None for the baseline and for the checks, which `judge` sees to."""
    needs: Literal["build", "verify", "time", "drift"] | None = None
    """The work that the limit switches on."""


def _max_engines(most: int, case: Case) -> Iterator[Finding]:
    if case.result.engines > most:
        yield first_cause(f"found {count(case.result.engines, 'engine')}; the limit is {most}", case.result)


def _max_torch_segments(most: int, case: Case) -> Iterator[Finding]:
    if (found := case.result.torch_segments) > most:
        yield first_cause(f"found {count(found, 'PyTorch segment')}; the limit is {most}", case.result)


def _min_engine_share(least: float, case: Case) -> Iterator[Finding]:
    if (share := case.result.engine_share) < least:
        yield first_cause(f"found {share:.2%} of operators in engines; the least is {least:.2%}", case.result)


def _min_half_share(least: float, case: Case) -> Iterator[Finding]:
    share = case.result.half_share
    if share is None:
        yield Finding(f"the share of the arithmetic in 16 bits or fewer is unknown; the least is {least:.1%}")
    elif share < least:
        yield Finding(f"found {share:.2%} of the arithmetic in 16 bits or fewer; the least is {least:.2%}")


def _max_crossing_bytes(most: int, case: Case) -> Iterator[Finding]:
    found = case.result.crossing_bytes
    causes = case.result.causes
    if found is not None and found <= most:
        return
    if found is None:
        what = "a tensor whose size depends on the data"
    else:
        what = f"{found:,} bytes"
    message = f"found {what} crossing the cuts; the limit is {most:,}"
    if not causes:
        yield first_cause(message, case.result)
        return
    worst = max(causes, key=lambda cause: math.inf if cause.crossing_bytes is None else cause.crossing_bytes)
    yield Finding(f"{message}; the largest cut is for {worst.op} ({size(worst.crossing_bytes)})", worst.source)


def _deny(denied: list[str], case: Case) -> Iterator[Finding]:
    found = []
    for fallback in case.result.fallbacks:
        own = unwaived(fallback, case.waivers)
        found += [Finding(f"{code} on {fallback.op}", fallback.source) for code in own if code in denied]
        for inner in fallback.inside:
            codes = [code for code in unwaived(inner, case.waivers, fallback) if code not in (*own, SMALL_BLOCK)]
            where = f"{inner.op}, inside {fallback.op}"
            found += [Finding(f"{code} on {where}", inner.source) for code in codes if code in denied]
    return _none_allowed(found)


def _deny_ops(denied: list[str], case: Case) -> Iterator[Finding]:
    found = []
    for fallback in case.result.fallbacks:
        for other in (fallback, *fallback.inside):
            codes = unwaived(other, case.waivers)
            if codes and any(names_operator(name, other) for name in denied):
                what = f"{other.op} in PyTorch ({', '.join(codes)})"
                if other is not fallback:
                    what += f", inside {fallback.op}"
                if other.written_as not in (None, other.op):
                    what += f", written as {other.written_as}"
                found.append(Finding(what, other.source))
    return _none_allowed(found)


def _none_allowed(found: list[Finding]) -> Iterator[Finding]:
    for (what, source), nodes in Counter(found).items():
        yield Finding(f"found {what}, at {count(nodes, 'node')}; none is allowed", source)


def _max_ms(most: float, case: Case) -> Iterator[Finding]:
    if (timing := case.result.timing) and timing.median_ms > most:
        yield Finding(f"found a median of {timing.median_ms:.4g} ms; the limit is {most:g}")


def _min_speedup(least: float, case: Case) -> Iterator[Finding]:
    if (timing := case.result.timing) and (best := timing.speedups[0]).low < least:
        yield Finding(f"found a speed-up over {best.over} of {best.low:.2f} to {best.high:.2f}; the least is {least:g}")


def _max_error(most: float, case: Case) -> Iterator[Finding]:
    if (timing := case.result.timing) and timing.against_eager:
        error = timing.against_eager.max_error
        if error is None:
            yield Finding(f"found outputs that differ in shape or NaN against eager PyTorch; the limit is {most:g}")
        elif error > most:
            yield Finding(f"found an error of {error:.3g} against eager PyTorch; the limit is {most:g}")


def _max_uint8_flips(most: float, case: Case) -> Iterator[Finding]:
    """Judges each resize as if it were fused: with the policy's weights, and in float where it works on uint8."""
    weights = FLOAT64_WEIGHTS if case.result.policy == "stock" else FLOAT32_WEIGHTS
    changes = {weights: f"with {weights}", CPU_UINT8_KERNEL: "in float, where it now works on uint8"}
    for resize in case.model.resizes or ():
        for row, how in changes.items():
            if row in resize.against and (share := resize.against[row].uint8_flips) > most:
                message = f"found {share:.4%} of pixels changed by {resize.node} {how}; the limit is {most:.4%}"
                yield Finding(message, resize.source)


def _by_output(typed: Any) -> list[Any]:
    """Takes a number, a mapping of names to numbers, or a list of flags' values."""
    if isinstance(typed, Mapping):
        return list(typed.items())
    if typed in (None, ""):
        return []
    if not isinstance(typed, list):
        return [(EVERY_OUTPUT, typed)]
    return [limit if isinstance(limit, tuple | list) else _named_limit(str(limit)) for limit in typed]


def _named_limit(typed: str) -> tuple[str, str]:
    name, _, limit = typed.rpartition("=")
    return name.strip() or EVERY_OUTPUT, limit


_Count = Annotated[int, Field(ge=0)]
_Positive = Annotated[float, Field(gt=0)]
_Error = Annotated[float, Field(ge=0)]
_OutputLimits = Annotated[list[tuple[str, _Error]], BeforeValidator(_by_output, _Error | dict[str, _Error] | None)]
_OUTPUT_FLAG = Flag("[NAME=]X", (*GATED, "fix"))


class Limits(Section):
    max_engines: Annotated[_Count | None, Flag("N"), Limit("max-engines", _max_engines)] = None
    """Fail on more TensorRT engines."""
    max_torch_segments: Annotated[_Count | None, Flag("N"), Limit("max-torch-segments", _max_torch_segments)] = None
    """Fail on more PyTorch segments."""
    min_engine_share: Annotated[Share | None, Flag("0..1"), Limit("min-engine-share", _min_engine_share)] = None
    """Fail on a smaller share of operators in engines."""
    min_half_share: Annotated[Share | None, Flag("0..1"), Limit("min-half-share", _min_half_share)] = None
    """Fail on a smaller share of the arithmetic in 16 bits or fewer."""
    max_crossing_bytes: Annotated[_Count | None, Flag("N"), Limit("max-crossing-bytes", _max_crossing_bytes)] = None
    """Fail on more bytes crossing the cuts in one call, or on a size that depends on the data."""
    deny: Annotated[Names[ReasonCode], Flag("REASON"), Limit("deny", _deny)] = []
    """Fail on a fallback with one of these reasons."""
    deny_ops: Annotated[Names[Operator], Flag("OP", names=("--deny-op",)), Limit("deny-op", _deny_ops)] = []
    """Fail if one of these operators runs in PyTorch."""
    waivers: Annotated[Many[Waiver], Flag("WHAT=NOTE", COMPARING, ("--waive",))] = []
    """Excuse a reason or an operator, and say why."""
    baseline: Annotated[File | None, Paths(), Flag("FILE"), Limit("baseline")] = None
    """Fail on anything worse than this file records. --update-baseline writes it."""
    require_conversion: Annotated[bool, Flag(), Limit("conversion")] = False
    """Fail unless the conversion of every engine was checked, and passed."""
    require_build: Annotated[bool, Flag(), Limit("build", needs="build")] = False
    """Build the engines, and fail if one does not build."""
    require_verify: Annotated[bool, Flag(), Limit("verify", needs="verify")] = False
    """Verify the model, and fail unless the verdict is `agrees`."""
    max_relative_error: Annotated[_OutputLimits, _OUTPUT_FLAG, Limit("verify", needs="verify")] = []
    """Verify the model, and fail if an output is further than this from the original's, in the L2 norm. With a name,
    the limit is for that output alone."""
    max_absolute_error: Annotated[_OutputLimits, _OUTPUT_FLAG, Limit("verify", needs="verify")] = []
    """Verify the model, and take a difference of at most this in a value for no error. A name is that of one output."""
    max_ms: Annotated[_Positive | None, Flag("MS", ("time",)), Limit("max-ms", _max_ms, "time")] = None
    """Fail on a longer median time. Needs a GPU."""
    min_speedup: Annotated[_Positive | None, Flag("X", ("time",)), Limit("min-speedup", _min_speedup, "time")] = None
    """Fail unless the whole interval of the speed-up is above this. Needs a GPU."""
    max_error: Annotated[_Error | None, Flag("X", ("time",)), Limit("max-error", _max_error, "time")] = None
    """Fail on a larger difference between an output and eager PyTorch's. Needs a GPU."""
    max_uint8_flips: Annotated[
        Share | None, Flag("0..1", ("drift",)), Limit("max-uint8-flips", _max_uint8_flips, "drift")
    ] = None
    """Fail if fusing a resize moves a larger share of pixels by a level."""

    @property
    def rules(self) -> list[tuple[Limit, Any]]:
        """The limits that are set, with their values."""
        changed = self.model_dump(exclude_defaults=True)
        return [(rule, getattr(self, name)) for name, rule in self.marked(Limit).items() if name in changed]

    @property
    def needs(self) -> set[str]:
        return {rule.needs for rule, _ in self.rules if rule.needs}

    @property
    def required(self) -> set[str]:
        """The rules of the checks that fail where they are unchecked."""
        asked = {"conversion": self.require_conversion, "build": self.require_build, "verify": self.require_verify}
        return {rule for rule, is_required in asked.items() if is_required}
