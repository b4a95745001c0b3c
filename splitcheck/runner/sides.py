"""`splitcheck diff`: getting a report for each side, by reading it or by an audit."""

import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from splitcheck.core.jobs import Options
from splitcheck.gate.diff import diff
from splitcheck.gate.limits import Limits
from splitcheck.report import ModelReport, Report
from splitcheck.runner.merge import read_whole
from splitcheck.runner.request import make_requests
from splitcheck.toolchain.install.settings import PRECISION_SETTINGS, check_settings, signature, without_precision

T = TypeVar("T")


def compare_sides(old: T, new: T, asked: Mapping[str, Any], audit: Callable[[T, dict[str, Any]], Report]) -> Report:
    """The diff of two sides, each of which is a report, the path of one, or a model for `audit`."""
    limits = Limits.checked(asked.get("gate"))
    named = Options.checked({"policies": asked.get("policies")}).policies
    stored = [_stored(side) for side in (old, new)]
    held = [result.policy for report in filter(None, stored) for model in report.models for result in model.results]
    policies = named or ["stock"]
    if not named and held and "stock" not in held:
        policies = held
    options = {**asked, "policies": policies, "gate": None, "advice": "none"}
    if stored[0] and not stored[1]:
        options |= _as_before(_entries_for(new, stored[0]), options)
    before, after = (report or audit(side, options) for side, report in zip((old, new), stored, strict=True))
    return diff(before, after, named, limits)


def _entries_for(side: object, report: Report) -> list[ModelReport]:
    """The report's entries for the same file, or else all of them."""
    return [model for model in report.models if model.path == side] or list(report.models)


def _as_before(old: list[ModelReport], asked: Mapping[str, Any]) -> dict[str, Any]:
    """The options with which a new model is compiled and checked as the old side was. The user's own come on top."""
    results = [result for model in old for result in model.results]
    options: dict[str, Any] = {
        "verify": any(result.verification for result in results),
        "build": any(result.builds is not None for result in results),
        "ship_as": sorted({found.route for result in results for found in result.shipping}),
    }
    if not old or asked.get("recipe"):
        return options
    options["device"] = asked.get("device") or old[0].device
    toolchain = make_requests(old[0].path, asked)[0].job.toolchain
    own = check_settings(asked.get("settings") or {}, None, toolchain)
    precision, settings = without_precision(old[0].settings)
    kept = {name: value for name, value in settings.items() if name in signature(toolchain)}
    if own.keys().isdisjoint(PRECISION_SETTINGS):
        options["precision"] = asked.get("precision") or precision
    return options | {"settings": kept | own}


def _stored(side: object) -> Report | None:
    if isinstance(side, str) and not side.lower().endswith(".pt2") and not zipfile.is_zipfile(side):
        return read_whole(Path(side))
    return side if isinstance(side, Report) else None
