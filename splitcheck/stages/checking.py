"""Converting each policy's engines and, if asked, verifying them, with a proven way out of each failure."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from splitcheck.core.attempts import Attempt, Progress
from splitcheck.report import Result, Verification
from splitcheck.stages.convert import convert
from splitcheck.stages.remedies.cures import conversion_way_out, values_way_out
from splitcheck.stages.remedies.search import Search, Trial


def checked(results: Sequence[Result], search: Search, attempt: Attempt, progress: Progress) -> Iterator[Result]:
    """Policies with the same engines share the work."""
    done: dict[Hashable, dict[str, Any]] = {}
    for policy, result in zip(search.job.chosen_policies, results, strict=True):
        key = search.original.partitioner.engines_key(policy)
        if key not in done:
            trial = search.apply((), policy)
            done[key] = _conversion(trial, search, attempt, progress)
            if search.job.verify:
                progress(f"verifying under {policy.name}")
                done[key]["verification"] = _verification(trial, search, progress)
        yield replace(result, **done[key])


def _conversion(trial: Trial, search: Search, attempt: Attempt, progress: Progress) -> dict[str, Any]:
    """The fields of the result that conversion decides."""
    if not trial.plan.counts.engines or trial.plan.compile_error:
        return {}
    found = trial.conversion = convert(trial.partitioner, trial.scenario, attempt.crashed, progress)
    progress("trying remedies")
    if not found.failures:
        return {"conversion": found.report()}
    ways_out = () if found.other_failures or search.job.fix else conversion_way_out(search, trial)
    return {
        "conversion": replace(found.report(), ways_out=ways_out),
        "compile_error": found.compile_error,
        "compile_error_source": found.failures[0].source,
    }


def _verification(trial: Trial, search: Search, progress: Progress) -> Verification:
    found = trial.verdict.report
    if found.verdict != "differs" or trial.compile_error:
        return found
    progress("trying remedies")
    return replace(found, ways_out=values_way_out(search, trial))
