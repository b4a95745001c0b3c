"""Converting each policy's engines and, if asked, verifying and shipping them. A failure gets a proven way out."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from splitcheck.core.attempts import Attempt, Progress
from splitcheck.report import Result, Shipping, Verification
from splitcheck.stages.convert import convert
from splitcheck.stages.remedies.cures import conversion_way_out, values_way_out
from splitcheck.stages.remedies.search import Search, Trial
from splitcheck.stages.ship import shipping


def checked(results: Sequence[Result], search: Search, attempt: Attempt, progress: Progress) -> Iterator[Result]:
    """The results, with their conversion, verdict and shipping. Policies with the same engines share the work."""
    job = search.job
    trials: dict[Hashable, Trial] = {}
    found: dict[Hashable, dict[str, Any]] = {}
    shipped: dict[Hashable, tuple[Shipping, ...]] = {}
    for policy, result in zip(job.chosen_policies, results, strict=True):
        key = search.original.partitioner.engines_key(policy)
        if key not in trials:
            trials[key] = search.apply((), policy)
            found[key] = _conversion(trials[key], attempt, progress)
            if job.verify:
                progress(f"verifying under {policy.name}")
                found[key]["verification"] = _verification(trials[key], progress)
        result = replace(result, **found[key])
        if job.ship_as and not job.fix and policy.name in job.covered:
            if key not in shipped:
                progress("shipping")
                shipped[key] = tuple(shipping(trials[key], route) for route in job.ship_as)
            result = replace(result, shipping=shipped[key])
        yield result


def _conversion(trial: Trial, attempt: Attempt, progress: Progress) -> dict[str, Any]:
    """The fields of the result that conversion decides."""
    if not trial.plan.counts.engines or trial.plan.compile_error:
        return {}
    found = trial.conversion = convert(trial.partitioner, trial.scenario, attempt.crashed, progress)
    progress("trying remedies")
    if not found.failures:
        return {"conversion": found.report()}
    conversion = found.report()
    if not found.other_failures and not trial.search.job.fix:
        conversion = replace(conversion, ways_out=conversion_way_out(trial))
    return {
        "conversion": conversion,
        "compile_error": found.compile_error,
        "compile_error_source": found.failures[0].source,
    }


def _verification(trial: Trial, progress: Progress) -> Verification:
    found = trial.verified_in_full(progress).report
    if found.verdict != "differs" or trial.compile_error:
        return found
    progress("trying remedies")
    return replace(found, ways_out=values_way_out(trial))
