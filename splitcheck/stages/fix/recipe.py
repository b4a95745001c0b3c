"""The types and the settings with which a rewritten program scores best."""

from collections.abc import Iterable

from splitcheck.report import human_text
from splitcheck.stages.fix.assessment import Assessment
from splitcheck.stages.fix.devices import on_a_device_that_runs_it
from splitcheck.stages.fix.rules import RULES
from splitcheck.stages.remedies.cures import agreeing
from splitcheck.stages.remedies.fewest import fewest
from splitcheck.stages.remedies.precision.always_wide import first_typing
from splitcheck.stages.remedies.precision.choosing import choose
from splitcheck.stages.remedies.remedy import SMALL_ENGINES, Remedy
from splitcheck.stages.remedies.score import Values, result, score
from splitcheck.stages.remedies.search import Search, Trial
from splitcheck.stages.remedies.settings import settings_for
from splitcheck.stages.remedies.symptoms import Symptoms, of_cuts
from splitcheck.stages.ship import ship, shipping_cures


def best_recipe(search: Search, rewritten: Assessment) -> Trial:
    search.progress("looking for settings")
    start = search.apply([on_a_device_that_runs_it(rewritten, search.job)])
    for remedy in filter(None, (RULES[step.rule].needs for step in rewritten.draft.steps)):
        start = search.added(start, remedy) or start
    typing = first_typing(start)
    if typing is None:
        return _shipping(_improved(start))
    typing = choose(search, typing)
    best = _improved(search.apply([*start.remedies, typing.remedy]))
    if _float32_may_cure(best) or best.cuts > start.cuts:
        all_wide = typing.widened(dict.fromkeys(typing.narrow, f"otherwise {shortcoming(best)}"))
        in_float32 = _improved(search.apply([*start.remedies, all_wide.remedy]))
        if result(in_float32).values == Values.AGREE:
            best = min(best, in_float32, key=score)
    return _shipping(best)


def _float32_may_cure(trial: Trial) -> bool:
    if result(trial).values == Values.DIFFER:
        return trial.verdict.report.stage != "file"
    return result(trial).values != Values.AGREE


def shortcoming(trial: Trial) -> str:
    if trial.compile_error:
        return f"compile() raises: {trial.compile_error.rstrip('.')}"
    if result(trial).values != Values.AGREE:
        return trial.verdict.report.check.message.rstrip(".")
    return f"the model is {human_text.partition(trial.plan.counts)}"


def _improved(start: Trial) -> Trial:
    best = agreeing(start)
    if best.refusal:
        return best
    best = _with_fewest_cuts(best)
    if best.compile_error:
        return best
    best = _with_fewest_changes(best, start)
    cautious = best
    for remedy in settings_for(Symptoms(best, cautions=best.verdict.cautions)):
        cautious = best.search.added(cautious, remedy) or cautious
    return min(best, cautious, key=score)


def _with_fewest_cuts(best: Trial) -> Trial:
    for remedy in settings_for(of_cuts(best)):
        trial = best.search.added(best, remedy)
        if trial and trial.cuts >= best.cuts:  # it may have left too few operators for an engine
            trial = best.search.added(trial, SMALL_ENGINES)
        if trial and trial.cuts < best.cuts and score(cured := agreeing(trial)) < score(best):
            return _with_fewest_cuts(cured)
    return best


def _with_fewest_changes(best: Trial, start: Trial) -> Trial:
    """A later setting can make an earlier one idle."""
    added = best.remedies[len(start.remedies) :]

    def with_only(some: Iterable[Remedy]) -> Trial:
        return best.search.apply([*start.remedies, *some])

    return with_only(fewest(added, lambda rest: result(with_only(rest)) <= result(best)))


def _shipping(best: Trial) -> Trial:
    for route in best.search.job.ship_as:
        has_a_cure = not best.compile_error and any(settings_for(Symptoms(best, route=route)))
        if has_a_cure and ship(best, route).verdict == "fails":
            best = next(shipping_cures(best, route), best)
    return best
