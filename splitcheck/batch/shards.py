"""Splitting a list of models across CI jobs, and joining their reports."""

import hashlib
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from splitcheck import files
from splitcheck.batch.options import Request
from splitcheck.errors import SplitcheckError, UsageError
from splitcheck.report import SCHEMA_VERSION, Report, Shard
from splitcheck.stored import read_stored


def take_shard(requests: Sequence[Request], typed: str, config: Path) -> tuple[Sequence[Request], Shard]:
    parts = re.fullmatch(r"(\d{1,6})/(\d{1,6})", typed.strip())
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise UsageError(f"--shard takes I/N with I from 1 to N, such as 2/4, and not '{typed}'.")
    index, total = int(parts[1]), int(parts[2])
    fleet = ascii([files.relative(each.job.path, config.parent) for each in requests])
    return requests[index - 1 :: total], Shard(index, total, hashlib.sha256(fleet.encode()).hexdigest()[:16])


def merge(paths: Sequence[Path]) -> Report:
    """Shards are put back in the config's order. Whole reports are joined as given."""
    reports = [read_stored(path, Report, "schema_version", SCHEMA_VERSION, SplitcheckError) for path in paths]
    shards = [report.shard for report in reports if report.shard]
    if shards:
        _check_complete(shards, len(reports))
        reports.sort(key=lambda report: report.shard.index if report.shard else 0)
    toolchain = reports[0].toolchain
    groups = [
        [
            model
            if report.toolchain == toolchain
            else replace(model, notes=(*model.notes, f"Audited with {report.toolchain}."))
            for model in report.models
        ]
        for report in reports
    ]
    ordered = itertools.chain(*(itertools.zip_longest(*groups) if shards else groups))
    return Report(toolchain=toolchain, models=tuple(model for model in ordered if model))


def _check_complete(shards: list[Shard], reports: int) -> None:
    if len(shards) < reports or len({(shard.count, shard.fleet) for shard in shards}) > 1:
        raise SplitcheckError(
            "These reports are not shards of one run: they split different lists of models. Run every shard again."
        )
    indices, total = [shard.index for shard in shards], shards[0].count
    if missing := [f"{index}/{total}" for index in range(1, min(total, 10**6) + 1) if index not in indices]:
        raise SplitcheckError(
            f"Shard {', '.join(missing[:20])} is missing, so some models are unchecked. "
            "Run it, and pass its report too."
        )
    if len(indices) > total:
        raise SplitcheckError("A shard is given twice. Pass each shard's report once.")
