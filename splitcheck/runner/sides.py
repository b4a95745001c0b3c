"""`splitcheck diff`: getting a report for each side, by reading it or by an audit."""

import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from splitcheck.core.jobs import Options
from splitcheck.errors import UsageError
from splitcheck.gate.diff import diff
from splitcheck.gate.limits import Limits
from splitcheck.report import Report
from splitcheck.runner.merge import read_whole
from splitcheck.runner.repeating import checked_as, compiled_as, require_repeatable

T = TypeVar("T")


def compare_sides(old: T, new: T, asked: Mapping[str, Any], audit: Callable[[T, dict[str, Any]], Report]) -> Report:
    """The diff of two sides, each of which is a report, the path of one, or a model for `audit`."""
    limits = Limits.checked(asked.get("gate"))
    named = Options.checked({"policies": asked.get("policies")}).policies
    stored = [_stored(side) for side in (old, new)]
    _require_estimates(stored[1], Options.checked({"gpu": asked.get("gpu")}).gpu)
    held = [result.policy for report in filter(None, stored) for model in report.models for result in model.results]
    policies = named or ["stock"]
    if not named and held and "stock" not in held:
        policies = held
    options = {name: value for name, value in asked.items() if value is not None}
    options |= {"policies": policies, "gate": None, "advice": "none"}
    before, after = stored
    lack = None
    if before and not after:
        after, lack = _audited_as(before, new, options, audit)
    elif after and not before:
        before, lack = _audited_as(after, old, options, audit)
    return diff(before or audit(old, options), after or audit(new, options), named, limits, lack)


def _audited_as(
    report: Report, side: T, own: dict[str, Any], audit: Callable[[T, dict[str, Any]], Report]
) -> tuple[Report, str | None]:
    """A model, asked what the other side's report was. Failing that: its partition, and what is lacking."""
    entries = [model for model in report.models if model.path == side] or list(report.models)
    if not entries:
        return audit(side, own), None
    require_repeatable(entries[0], own)
    try:
        found = audit(side, compiled_as(entries[0], checked_as(entries, own)))
        lack = next((model.error for model in found.models if model.wrong_usage), None)
    except UsageError as error:
        lack = str(error)
    if lack:
        found = audit(side, compiled_as(entries[0], own))
    return found, lack


def _require_estimates(new: Report | None, gpu: str | None) -> None:
    if new and gpu:
        estimates = [result.estimate for model in new.models for result in model.results]
        if not all(estimate and estimate.gpu == gpu for estimate in estimates):
            raise UsageError(f"The new report has no estimate for {gpu}. Write it with --gpu {gpu}, or give its .pt2.")


def _stored(side: object) -> Report | None:
    if isinstance(side, str) and not side.lower().endswith(".pt2") and not zipfile.is_zipfile(side):
        return read_whole(Path(side))
    return side if isinstance(side, Report) else None
