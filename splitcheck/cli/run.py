"""From flags to requests, and from requests to a delivered report."""

import dataclasses
import glob
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from splitcheck.batch.config import describe, read_config
from splitcheck.batch.options import Options, Request
from splitcheck.batch.run import RunOptions, run_requests
from splitcheck.batch.shards import take_shard
from splitcheck.cli.flags import Compile, Gating, Output, Values
from splitcheck.cli.output import deliver, destinations
from splitcheck.cli.progress import showing_progress
from splitcheck.errors import UsageError
from splitcheck.gate.limits import Limits
from splitcheck.report import Shard
from splitcheck.toolchain.settings import check_settings


def options(
    compile: Compile, gating: Gating, values: Values | None = None, limits: Mapping[str, Any] = {}, **others: Any
) -> Options:
    gate = {name: value for name, value in vars(gating).items() if name in Limits.model_fields} | dict(limits)
    waivers = [
        {"op" if "." in what else "reason": what, "note": note}
        for what, note in _pairs(gating.waive, "--waive", "WHAT=NOTE").items()
    ]
    settings: dict[str, Any] = _pairs(compile.settings, "--set", "KEY=VALUE")
    asked = {
        "policies": gating.policies,
        "imports": compile.imports,
        "settings": check_settings(settings | _given({"min_block_size": compile.min_block_size})),
        "ranges": _pairs(compile.ranges, "--range", "INPUT:DIM=MIN,OPT,MAX"),
        "gate": _given(gate | {"waivers": waivers or None}),
        **(vars(values) | {"sizes": _pairs(values.sizes, "--size", "INPUT:DIM=N")} if values else {}),
        **others,
    }
    try:
        return Options.model_validate(_given(asked))
    except ValidationError as error:
        raise UsageError("\n".join(describe(each, Options) for each in error.errors())) from None


def models(paths: list[str], asked: Options, compile: Compile, gating: Gating, output: Output, **how: Any) -> None:
    how = {"advice": "none", "allow_pickle": compile.allow_pickle, "verbose": compile.verbose, **how}
    requests = [asked.request(path, **how) for typed in paths for path in _expanded(typed)]
    if len(requests) > 1 and (how.get("fix_output") or asked.onnx):
        raise UsageError(f"`fix` and --onnx each take one model, and {len(requests)} were named. Run it once for each.")
    _run(requests, compile, gating, output)


def config(path: Path, shard: str | None, compile: Compile, gating: Gating, output: Output, **how: Any) -> None:
    overrides = options(compile, gating).model_dump(exclude_unset=True)
    requests = read_config(path, overrides, allow_pickle=compile.allow_pickle, verbose=compile.verbose, **how)
    taken, part = take_shard(requests, shard, path, gating.update_baseline) if shard else (requests, None)
    _run(taken, compile, gating, output, reads=[path, *(read for each in requests for read in each.reads)], shard=part)


def _run(
    requests: Sequence[Request],
    compile: Compile,
    gating: Gating,
    output: Output,
    reads: Sequence[Path] = (),
    shard: Shard | None = None,
) -> None:
    writes = [written for each in requests for written in each.job.writes]
    where = destinations(output, [*reads, *(path for each in requests for path in each.reads)], writes)
    command = shlex.join(["splitcheck", *sys.argv[1:], "--update-baseline"])
    with showing_progress(len(requests)) as watch:
        report = run_requests(
            requests, RunOptions(gating.jobs, compile.timeout, gating.update_baseline, command), watch
        )
    deliver(dataclasses.replace(report, shard=shard), where)


def _expanded(typed: str) -> list[str]:
    """For shells that pass a glob on as it was typed."""
    return [typed] if Path(typed).exists() else sorted(glob.glob(typed, recursive=True)) or [typed]  # noqa: PTH207


def _pairs(typed: list[str] | None, flag: str, shape: str) -> dict[str, str]:
    for each in typed or ():
        if "=" not in each:
            raise UsageError(f"{flag} takes {shape}, and '{each}' has no '='.")
    return {key.strip(): value.strip() for key, _, value in (each.partition("=") for each in typed or ())}


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
