"""From requests to a gated report."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from splitcheck import files
from splitcheck.batch.options import Request
from splitcheck.batch.pool import Watcher, default_workers, run_jobs
from splitcheck.errors import UsageError
from splitcheck.gate.baseline import Baseline
from splitcheck.gate.judge import judge
from splitcheck.report import ModelReport, Report
from splitcheck.toolchain.locate import describe


@dataclass(frozen=True)
class RunOptions:
    workers: int | None = None
    timeout: float | None = None
    update_baseline: bool = False
    record_command: str = "--update-baseline"
    """What the user would type to update the baseline."""


def run_requests(requests: Sequence[Request], options: RunOptions, watch: Watcher) -> Report:
    baselines = _open_baselines(requests, options.update_baseline)
    toolchain = describe()
    models = run_jobs([each.job for each in requests], options.workers or default_workers(), options.timeout, watch)

    def gated(request: Request, model: ModelReport) -> ModelReport:
        limits, covered = request.limits, request.covered
        baseline = baselines[Path(limits.baseline).resolve()] if limits.baseline else None
        if baseline is None:
            return replace(model, gate=judge(model, limits, covered))
        if options.update_baseline:
            baseline.record(model, covered, toolchain)
            return replace(model, gate=judge(model, limits, covered, notes=[f"Recorded in {baseline.path}."]))
        return replace(
            model,
            gate=judge(
                model, limits, covered, *baseline.compare(model, covered, toolchain, limits, options.record_command)
            ),
        )

    report = Report(toolchain=toolchain, models=tuple(map(gated, requests, models)))
    if options.update_baseline and any(model.error is None for model in models):
        for baseline in baselines.values():
            baseline.save()
    return report


def _open_baselines(requests: Sequence[Request], update: bool) -> dict[Path, Baseline]:
    """Before any model is audited, so that a wrong path costs no time."""
    using = [(Path(each.limits.baseline), each) for each in requests if each.limits.baseline]
    if update and requests and not using:
        raise UsageError("--update-baseline needs a baseline: add --baseline FILE, or `baseline:` under `gate:`.")
    entries = Counter(
        (path.resolve(), files.relative(each.job.path), policy) for path, each in using for policy in each.covered
    )
    for (_, model, policy), times in entries.items():
        if times > 1:
            raise UsageError(f"{model} is listed twice under {policy} with one baseline. Give each entry its own.")
    return {path.resolve(): Baseline(path, may_be_new=update) for path in dict.fromkeys(path for path, _ in using)}
