"""The settings with which a rewritten program scores best."""

from collections.abc import Iterable

from splitcheck.stages.diagnose.underflow import underflows
from splitcheck.stages.remedies.cures import agreeing, with_steps_in_float32
from splitcheck.stages.remedies.remedy import NO_AUTOCAST, SMALL_ENGINES, Remedy
from splitcheck.stages.remedies.score import Values, score
from splitcheck.stages.remedies.search import Remedies, Search, Trial, fewest
from splitcheck.stages.remedies.settings import settings_for
from splitcheck.stages.remedies.symptoms import Symptoms, of_cuts
from splitcheck.stages.ship import ship, shipping_cures


def best_recipe(search: Search, rewritten: Remedy, needed: Iterable[Remedy]) -> Trial:
    """`needed` are the settings that the rewrites ask for."""
    start = search.apply([rewritten])
    for remedy in needed:
        start = search.added(start, remedy) or start
    search.with_quiet_input = _has_underflows(start)
    best = _improved(start)
    has_sent_work_to_pytorch = best.settings.get("torch_executed_ops") != start.settings.get("torch_executed_ops")
    if start.uses_autocast and (score(best).values != Values.AGREE or has_sent_work_to_pytorch):
        in_float32 = _improved(search.apply([*start.remedies, NO_AUTOCAST]))
        if score(in_float32).values == Values.AGREE:
            best = min(best, in_float32, key=score)
    return _shipping(best)


def _improved(start: Trial) -> Trial:
    best = agreeing(start)
    if best.refusal:
        return best
    best = _with_fewest_cuts(best)
    if best.compile_error:
        return best
    best = _with_fewest_changes(best, start.remedies)
    if _has_underflows(best):
        best = min(best, with_steps_in_float32(best), key=score)
    cautious = best
    for remedy in settings_for(Symptoms(best, cautions=best.verdict.cautions)):
        cautious = best.search.added(cautious, remedy) or cautious
    return min(best, cautious, key=score)


def _with_fewest_cuts(best: Trial) -> Trial:
    search = best.search
    tried: set[str] = set()
    while True:
        untried = (remedy for remedy in settings_for(of_cuts(best)) if remedy.step.type_this not in tried)
        remedy = next(untried, None)
        if remedy is None:
            return best
        tried.add(remedy.step.type_this)
        trial = search.added(best, remedy)
        if trial and trial.cuts >= best.cuts:  # it may have left too few operators for an engine
            trial = search.added(trial, SMALL_ENGINES)
        if trial and trial.cuts < best.cuts:
            best = min(best, agreeing(trial), key=score)


def _with_fewest_changes(best: Trial, needed: Remedies) -> Trial:
    """A later setting can make an earlier one idle."""
    added = best.remedies[len(needed) :]
    if len(added) <= 2:
        return best

    def serves(rest: Remedies) -> bool:
        return score(best.search.apply([*needed, *rest])) < score(best)

    kept = fewest(added, serves)
    if kept == added:
        return best
    return best.search.apply([*needed, *kept])


def _shipping(best: Trial) -> Trial:
    for route in best.search.job.ship_as:
        has_a_cure = not best.compile_error and any(settings_for(Symptoms(best, route=route)))
        if has_a_cure and ship(best, route).verdict == "fails":
            best = next(shipping_cures(best, route), best)
    return best


def _has_underflows(trial: Trial) -> bool:
    return not trial.refusal and any(underflows(trial.partitioner.lowered))
