"""`splitcheck diff`: getting a report for each side, by reading it or by an audit."""

import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from splitcheck.core.jobs import Options
from splitcheck.gate.diff import diff
from splitcheck.gate.limits import Limits
from splitcheck.report import Report
from splitcheck.runner.merge import read_whole

T = TypeVar("T")


def compare_sides(old: T, new: T, asked: Mapping[str, Any], audit: Callable[[T, dict[str, Any]], Report]) -> Report:
    """The diff of two sides, each of which is a report, the path of one, or a model for `audit`."""
    limits = Limits.checked(asked.get("gate"))
    named = Options.checked({"policies": asked.get("policies")}).policies
    stored = [_stored(side) for side in (old, new)]
    held = [result.policy for report in filter(None, stored) for model in report.models for result in model.results]
    policies = named or (held if held and "stock" not in held else ["stock"])
    options = {**asked, "policies": policies, "gate": None, "advice": "none"}
    if stored[0]:  # what the old side was checked for, a new model is too
        results = [result for model in stored[0].models for result in model.results]
        options["verify"] = any(result.verification for result in results)
        options["build"] = any(result.builds is not None for result in results)
        options["ship_as"] = sorted({found.route for result in results for found in result.shipping})
    before, after = (report or audit(side, options) for side, report in zip((old, new), stored, strict=True))
    return diff(before, after, named, limits)


def _stored(side: object) -> Report | None:
    if isinstance(side, str) and not side.lower().endswith(".pt2") and not zipfile.is_zipfile(side):
        return read_whole(Path(side))
    return side if isinstance(side, Report) else None
