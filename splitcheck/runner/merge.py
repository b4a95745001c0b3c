"""Joining JSON reports, and refusing any that are not the whole of one run."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from splitcheck.core.versioned_json import read_versioned
from splitcheck.errors import SplitcheckError
from splitcheck.report import SCHEMA_VERSION, ModelReport, Report, Shard, Toolchain

_UNANSWERED_IN_0_3 = ("verify-unchecked", "build-unchecked", "ship-unchecked")


def merge(paths: Sequence[Path]) -> Report:
    """Joins reports into one. Shards are put back in the config's order, and whole reports stay as given."""
    reports = [read_whole(path) for path in paths]
    shards = [report.shard for report in reports if report.shard]
    if shards:
        _check_complete(shards, len(reports))
        reports.sort(key=lambda report: report.shard.index if report.shard else 0)
        sizes = [len(report.models) for report in reports]
        if sizes != sorted(sizes, reverse=True) or sizes[0] > sizes[-1] + 1:  # for shards that list no paths
            raise SplitcheckError("Models are missing from a shard's report. Run every shard again.")
    groups = [_models(report, reports[0].toolchain) for report in reports]
    if shards:  # they were dealt out in turn
        groups = [list(filter(None, turn)) for turn in itertools.zip_longest(*groups)]
    return Report(toolchain=reports[0].toolchain, models=tuple(itertools.chain(*groups)))


def _models(report: Report, merged: Toolchain) -> list[ModelReport]:
    """A report's models, each with its toolchain. An older report names that only at the top."""
    own = None if report.toolchain == merged else report.toolchain
    return [replace(model, toolchain=model.toolchain or own) for model in report.models]


def read_whole(path: Path) -> Report:
    """Reads a report, and refuses one that lacks keys: a missing gate would be read as a pass."""
    report = read_versioned(path, Report, "schema_version", SCHEMA_VERSION, SplitcheckError)
    data = json.loads(path.read_bytes())
    if "shard" not in data or not (report.models or report.shard):
        raise SplitcheckError(f"{path} is not a whole report: it has no `shard` key or no models. Write it again.")
    for model, keys in zip(report.models, data["models"], strict=True):
        has_keys = "error" in keys and {"passed", "violations"} <= set(keys.get("gate", ()))
        if not has_keys or model.gate.passed == bool(model.gate.violations) or not (model.results or model.error):
            raise SplitcheckError(f"{path} has no whole verdict for {model.path}. Write the report again.")
    paths = report.shard.paths if report.shard else None
    if paths is not None and paths != tuple(model.path for model in report.models):
        raise SplitcheckError(
            f"{path} does not hold the {len(paths)} models that its shard was given, so some are unchecked. "
            "Run that shard again."
        )
    return replace(report, models=tuple(map(_migrated, report.models)))


def _migrated(model: ModelReport) -> ModelReport:
    """Up to 0.3.0, only its rule told that a violation is unanswered."""
    violations = [
        replace(violation, unanswered=True) if violation.rule in _UNANSWERED_IN_0_3 else violation
        for violation in model.gate.violations
    ]
    return replace(model, gate=replace(model.gate, violations=tuple(violations)))


def _check_complete(shards: list[Shard], reports: int) -> None:
    if len(shards) < reports or len({(shard.count, shard.fleet) for shard in shards}) > 1:
        raise SplitcheckError(
            "These reports are not shards of one run: they split different lists of models. Run every shard again."
        )
    if len({shard.asked for shard in shards}) > 1:
        raise SplitcheckError(
            "These shards ran with different gates or settings, or another version of splitcheck. "
            "Run every shard with the same config and options."
        )
    indices = [shard.index for shard in shards]
    total = shards[0].count
    if missing := [f"{index}/{total}" for index in range(1, min(total, 10**6) + 1) if index not in indices]:
        raise SplitcheckError(
            f"Shard {', '.join(missing[:20])} is missing, so some models are unchecked. "
            "Run it, and pass its report too."
        )
    if len(indices) > total:
        raise SplitcheckError("A shard is given twice. Pass each shard's report once.")
