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
from splitcheck.core.overwrite import ONNX, PROGRAM, SCRIPT
from splitcheck.errors import UsageError
from splitcheck.report import Report
from splitcheck.runner.request import Request, make_requests
from splitcheck.runner.run import run
from splitcheck.runner.scripts import write_script
from splitcheck.runner.shards import take_shard
from splitcheck.runner.sides import compare_sides


def models(
    typed: list[str], flags: Flags, work: Mapping[str, Any], output: Path | None = None, script: Path | None = None
) -> None:
    """Runs a command on the named models. `work` has the options that the command itself stands for."""
    paths = [path for pattern in typed for path in _expanded(pattern)]
    asked = {**flags.asked, **work}
    attempt = Attempt(output=output)
    requests = [request for path in paths for request in make_requests(path, asked, attempt)]
    job = requests[0].job
    if len(paths) > 1 and (job.fix or job.onnx):
        raise UsageError(f"`fix` and --onnx each take one model, and {len(paths)} were named. Run it once for each.")
    writes = []
    if output:
        writes.append((output, PROGRAM if job.fix else ONNX))
    if script:
        writes.append((script, SCRIPT))
    where = destinations(flags.output, [path for request in requests for path in request.reads], writes)
    report = _run(requests, flags)
    if script:
        write_script(report, script)
    deliver(report, where, flags.run.verbose)


def config(path: Path, shard: str | None, flags: Flags) -> None:
    from splitcheck.runner.config.file import read_config

    requests: Sequence[Request] = read_config(path, flags.asked)
    reads = [path, *(read for request in requests for read in request.reads)]
    part = None
    if shard:
        requests, part = take_shard(requests, shard, path, flags.run.update_baseline)
    where = destinations(flags.output, reads)
    deliver(replace(_run(requests, flags), shard=part), where, flags.run.verbose)


def sides(old: str, new: str, flags: Flags) -> None:
    def audit(path: str, asked: dict[str, Any]) -> Report:
        return _run(make_requests(path, asked), flags)

    where = destinations(flags.output, [Path(old), Path(new)])
    deliver(compare_sides(old, new, flags.asked, audit), where, flags.run.verbose)


def _run(requests: Sequence[Request], flags: Flags) -> Report:
    with showing_progress(len(requests)) as watch:
        return run(requests, flags.run, watch)


def _expanded(typed: str) -> list[str]:
    """Expands a glob, which some shells pass on as it was typed."""
    if Path(typed).exists():
        return [typed]
    return sorted(glob.glob(typed, recursive=True)) or [typed]  # noqa: PTH207
