"""Converting each policy's engines and, if asked, verifying and shipping them."""

import functools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from splitcheck.core.attempts import Attempt, Progress
from splitcheck.report import Result
from splitcheck.stages.convert import convert
from splitcheck.stages.estimate import estimate
from splitcheck.stages.remedies.precision.share import share_in_16_bits_or_fewer
from splitcheck.stages.remedies.search import Search, Trial
from splitcheck.stages.ship import ship


def trials_by_policy(search: Search) -> dict[str, Trial]:
    """Policies with the same engines share one."""
    distinct: dict[Hashable, Trial] = {}
    trials = {}
    for policy in search.job.chosen_policies:
        key = search.original.partitioner.engines_key(policy)
        trials[policy.name] = distinct.setdefault(key, search.apply((), policy))
    return trials


def checked(results: Sequence[Result], trials: Mapping[str, Trial], attempt: Attempt) -> Iterator[Result]:
    """The results, with their conversion, verdict and shipping."""
    found: dict[Trial, dict[str, Any]] = {}
    shipped = functools.cache(ship)
    for result in results:
        trial = trials[result.policy]
        job = trial.search.job
        progress = trial.search.progress
        if trial not in found:
            found[trial] = _conversion(trial, attempt, progress)
            found[trial]["estimate"] = estimate(trial)
            found[trial]["half_share"] = share_in_16_bits_or_fewer(trial.partitioner.lowered)
            if job.verify:
                progress(f"verifying under {result.policy}")
                found[trial]["verification"] = trial.verified_in_full(progress).report
        result = replace(result, **found[trial])
        if job.ship_as and not job.fix and result.policy in job.covered:
            progress("shipping")
            result = replace(result, shipping=tuple(shipped(trial, route) for route in job.ship_as))
        yield result


def _conversion(trial: Trial, attempt: Attempt, progress: Progress) -> dict[str, Any]:
    """The fields of the result that conversion decides."""
    if not trial.plan.counts.engines or trial.plan.compile_error:
        return {}
    found = trial.conversion = convert(trial.partitioner, trial.scenario, attempt.crashed, progress)
    progress("checking")  # a crash from here on is no engine's
    if not found.failures:
        return {"conversion": found.report()}
    return {
        "conversion": found.report(),
        "compile_error": found.compile_error,
        "compile_error_source": found.failures[0].source,
    }
