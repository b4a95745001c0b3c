"""How far a gate looked: which steps were checked, and why the others were not."""

from collections.abc import Sequence
from dataclasses import replace

from splitcheck.report import NOT_ASKED, Gate, Result


def with_scope(gate: Gate, results: Sequence[Result]) -> Gate:
    """The gate, with its checked and unchecked steps. A step is checked only if it ran for every result."""
    steps = {"conversion": why_unconverted, "values": _why_unverified, "build": _why_unbuilt}
    unchecked = {step: why for step, ask in steps.items() if (why := next(filter(None, map(ask, results)), None))}
    checked = tuple(step for step in ("partition", *steps) if step not in unchecked)
    return replace(gate, checked=checked, unchecked=unchecked)


def why_unconverted(result: Result) -> str | None:
    conversion = result.conversion
    if conversion is None:
        return "compile() raises before it" if result.compile_error else "there is no engine"
    if conversion.checked_by is None:
        return conversion.why_not or "there were no bindings"
    return next((f"{node.op}: {node.message}" for node in conversion.unchecked), None)


def _why_unverified(result: Result) -> str | None:
    if result.verification is None:
        return NOT_ASKED
    return result.verification.message if result.verification.verdict == "unchecked" else None


def _why_unbuilt(result: Result) -> str | None:
    if not result.builds:
        return NOT_ASKED if result.builds is None else "there is no engine"
    return next((build.error for build in result.builds if build.unchecked or build.rtx_only), None)
