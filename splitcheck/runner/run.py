"""From requests to a gated report. The command line, configs and the Python API all come through `run`."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from splitcheck.core import files
from splitcheck.core.attempts import Attempt
from splitcheck.core.jobs import Job
from splitcheck.errors import UsageError
from splitcheck.gate.baseline import Baseline
from splitcheck.gate.judge import judge
from splitcheck.report import ModelReport, Report, Violation
from splitcheck.report.upgrades import with_upgrades
from splitcheck.runner.cache import entry_for
from splitcheck.runner.options import RunOptions
from splitcheck.runner.pool import Watcher, run_in_workers
from splitcheck.runner.recipes import recipe_notes
from splitcheck.runner.request import Request
from splitcheck.runner.saved_outputs import EarlierOutputs, with_outputs_ids
from splitcheck.toolchain.install.locate import describe, locate
from splitcheck.toolchain.install.upstream import can_answer_here


def run(requests: Sequence[Request], options: RunOptions, watch: Watcher = lambda *_: None) -> Report:
    baselines = _open_baselines(requests, options.update_baseline)
    jobs = with_outputs_ids([request.job for request in requests])
    attempts = [replace(request.attempt, verbose=options.verbose) for request in requests]
    tasks = list(zip(jobs, attempts, strict=True))
    reads = [path for request in requests for path in request.reads]
    earlier_outputs = [EarlierOutputs(job, reads) for job in jobs]
    if options.in_this_process and all(can_answer_here(request.job.toolchain) for request in requests):
        from splitcheck.stages import pipeline

        models = [pipeline.run(*task) for task in tasks]
    else:
        models = _cached_or_in_workers(tasks, options, watch)
    for outputs in earlier_outputs:
        outputs.remove()
    models = [replace(model, toolchain=describe(job.toolchain)) for model, job in zip(models, jobs, strict=True)]
    models = with_upgrades(models)
    gated = tuple(_gated(request, model, baselines, options) for request, model in zip(requests, models, strict=True))
    if options.update_baseline and any(model.error is None for model in models):
        for baseline in baselines.values():
            baseline.save()
    first = requests[0].job.toolchain if requests else locate()  # an empty shard names one too
    return Report(toolchain=describe(first), models=gated)


def _cached_or_in_workers(tasks: list[tuple[Job, Attempt]], options: RunOptions, watch: Watcher) -> list[ModelReport]:
    """A report for each request. The Python API has no cache, as its caller may have registered converters."""
    is_off = options.no_cache or options.in_this_process or os.environ.get("SPLITCHECK_NO_CACHE", "0") not in ("", "0")
    entries = [None if is_off else entry_for(*task) for task in tasks]
    reports = {index: report for index, entry in enumerate(entries) if entry and (report := entry.read())}
    hits = len(reports)
    missing = [index for index in range(len(tasks)) if index not in reports]
    if missing:
        chores = [entry.prepare for index in missing if (entry := entries[index])]
        undone = [tasks[index] for index in missing]
        found = run_in_workers(undone, options, lambda done, what: watch(hits + done, what), chores)
        for index, (report, has_crashed) in zip(missing, found, strict=True):
            reports[index] = report
            if (entry := entries[index]) and not has_crashed:
                entry.write(report)
    return [reports[index] for index in range(len(tasks))]


def _gated(request: Request, model: ModelReport, baselines: dict[Path, Baseline], options: RunOptions) -> ModelReport:
    limits = request.limits
    covered = request.job.covered
    regressions: list[Violation] = []
    notes: list[str] = []
    if limits.baseline:
        baseline = baselines[Path(limits.baseline).resolve()]
        if options.update_baseline:
            baseline.record(model, covered)
            notes = [f"Recorded in {baseline.path}."]
        else:
            regressions, notes = baseline.compare(model, covered, limits.waivers, options.record_command)
            model = baseline.marked(model, covered)
    notes = [*recipe_notes(request.job), *notes]
    return replace(model, asked=request.asked, gate=judge(model, limits, covered, regressions, notes))


def _open_baselines(requests: Sequence[Request], update: bool) -> dict[Path, Baseline]:
    """Reads the baselines before any model is audited, so that a wrong path costs no time."""
    using = [(Path(request.limits.baseline), request) for request in requests if request.limits.baseline]
    if update and requests and not using:
        raise UsageError("--update-baseline needs a baseline: add --baseline FILE, or `baseline:` under `gate:`.")
    entries = Counter(
        (path.resolve(), files.relative(user.job.path), policy, user.job.toolchain)
        for path, user in using
        for policy in user.job.covered
    )
    for (_, model, policy, _), times in entries.items():
        if times > 1:
            raise UsageError(f"{model} is listed twice under {policy} with one baseline. Give each entry its own.")
    return {path.resolve(): Baseline(path, may_be_new=update) for path in dict.fromkeys(path for path, _ in using)}
