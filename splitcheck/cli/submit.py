"""From flags to requests, and from requests to a delivered report."""

import glob
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from splitcheck.cli.flags import Flags
from splitcheck.cli.output import deliver, destinations
from splitcheck.cli.progress import showing_progress
from splitcheck.core.attempts import Attempt
from splitcheck.core.overwrite import ONNX, PROGRAM, Kind
from splitcheck.errors import UsageError
from splitcheck.report import Report, Shard
from splitcheck.runner.request import Request, make_requests
from splitcheck.runner.run import run
from splitcheck.runner.shards import take_shard
from splitcheck.runner.sides import compare_sides


def models(typed: list[str], flags: Flags, work: Mapping[str, Any], output: Path | None = None) -> None:
    """Runs a command on the named models. `work` has the options that the command itself stands for."""
    paths = [path for pattern in typed for path in _expanded(pattern)]
    asked, attempt = {**flags.asked, **work}, Attempt(output=output)
    requests = [request for path in paths for request in make_requests(path, asked, attempt)]
    job = requests[0].job
    if len(paths) > 1 and (job.fix or job.onnx):
        raise UsageError(f"`fix` and --onnx each take one model, and {len(paths)} were named. Run it once for each.")
    writes = [(output, PROGRAM if job.fix else ONNX)] if output else []
    _submit(requests, flags, [path for request in requests for path in request.reads], writes)


def config(path: Path, shard: str | None, flags: Flags) -> None:
    from splitcheck.runner.config.file import read_config

    requests = read_config(path, flags.asked)
    taken, part = take_shard(requests, shard, path, flags.run.update_baseline) if shard else (requests, None)
    _submit(taken, flags, [path, *(read for request in requests for read in request.reads)], shard=part)


def sides(old: str, new: str, flags: Flags) -> None:
    def audit(path: str, asked: dict[str, Any]) -> Report:
        requests = make_requests(path, asked)
        with showing_progress(len(requests)) as watch:
            return run(requests, flags.run, watch)

    where = destinations(flags.output, [Path(old), Path(new)])
    deliver(compare_sides(old, new, flags.asked, audit), where, flags.run.verbose)


def _submit(
    requests: Sequence[Request],
    flags: Flags,
    reads: Sequence[Path],
    writes: Sequence[tuple[Path, Kind]] = (),
    shard: Shard | None = None,
) -> None:
    where = destinations(flags.output, reads, writes)
    with showing_progress(len(requests)) as watch:
        report = run(requests, flags.run, watch)
    deliver(replace(report, shard=shard), where, flags.run.verbose)


def _expanded(typed: str) -> list[str]:
    """Expands a glob, which some shells pass on as it was typed."""
    return [typed] if Path(typed).exists() else sorted(glob.glob(typed, recursive=True)) or [typed]  # noqa: PTH207
