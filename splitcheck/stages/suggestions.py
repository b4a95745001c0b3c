"""What is added to a finished answer: ways out of its failures, and advice. No gate reads any of it."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from splitcheck.errors import CompileRaises, SplitcheckError
from splitcheck.report import ModelReport, Result, Status, human_text
from splitcheck.stages.advice import advise
from splitcheck.stages.fix.offers import fix_offers, precision_way_out, with_offers
from splitcheck.stages.quantising import costly_quantisers
from splitcheck.stages.remedies.cures import conversion_way_out, values_way_out
from splitcheck.stages.remedies.moving import cured_by_moving, with_the_move_as_a_way_out
from splitcheck.stages.remedies.search import Search, Trial
from splitcheck.stages.ship import with_ways_to_ship

Suggestion = Callable[[ModelReport], ModelReport]


def suggestions(search: Search, trials: Mapping[str, Trial]) -> Iterator[Suggestion]:
    """Each adds to the report, and does without the others. `trials` are those of its results, by policy."""
    yield functools.partial(_with_ways_out, trials=trials)
    yield functools.partial(with_the_move_as_a_way_out, original=search.original)
    if search.job.advice != "none":
        yield functools.partial(_with_advice, search=search)


def refusal_with_a_way_out(search: Search) -> SplitcheckError:
    """Why the model does not lower, and a way out that was tried, if there is one."""
    error = search.original.refusal
    assert error
    if not isinstance(error, CompileRaises):
        return error
    cured = cured_by_moving(search.original) or _cured_by_fix(search)
    if cured is None:
        return error
    step = cured.remedies[0].step
    partition = human_text.partition(cured.plan.counts)
    return CompileRaises(f"{error.cause} To cure it, {step.action}, which gives {partition}: `{step.type_this}`")


def _cured_by_fix(search: Search) -> Trial | None:
    return next((offer.trial for offer in fix_offers(search) if not offer.trial.compile_error), None)


def _with_ways_out(report: ModelReport, trials: Mapping[str, Trial]) -> ModelReport:
    """Policies that share a trial share the search."""
    to_convert = functools.cache(conversion_way_out)
    to_agree = functools.cache(lambda trial: precision_way_out(trial) + values_way_out(trial))
    to_disable = functools.cache(lambda trial: tuple(costly_quantisers(trial)))
    to_ship = functools.cache(with_ways_to_ship)

    def with_own(result: Result) -> Result:
        trial = trials[result.policy]
        conversion = result.conversion
        verification = result.verification
        if conversion and conversion.failures and not trial.conversion.other_failures and not trial.search.job.fix:
            conversion = replace(conversion, ways_out=to_convert(trial))
        if verification and verification.stage == "file":
            verification = replace(verification, costly_quantisers=to_disable(trial))
        elif verification and verification.check.status == Status.FAILED and not trial.compile_error:
            verification = replace(verification, ways_out=to_agree(trial))
        shipping = tuple(to_ship(route, trial) for route in result.shipping)
        return replace(result, conversion=conversion, verification=verification, shipping=shipping)

    return replace(report, results=tuple(map(with_own, report.results)))


def _with_advice(report: ModelReport, search: Search) -> ModelReport:
    has_trouble = report.narrowed or any(result.compile_error or result.causes for result in report.results)
    offers = fix_offers(search) if has_trouble else []
    return replace(with_offers(report, offers), advice=advise(search, offers))
