"""The settings with which a rewritten program partitions best, converts and agrees."""

from collections.abc import Iterator

import torch

from splitcheck.graph import nodes
from splitcheck.stages.remedies.cures import cures, for_attention, value_trouble
from splitcheck.stages.remedies.remedy import NO_TF32, SMALL_ENGINES, SUM_IN_FLOAT32, TRUNCATE_DOUBLE, Remedy
from splitcheck.stages.remedies.search import Search, Trial
from splitcheck.stages.ship import remedies_for, ship

_VERDICTS = ("agrees", "unchecked", "differs")


def best_recipe(search: Search, rewritten: Remedy) -> Trial:
    """Right values come first, and then fewer cuts. A setting is added only where it gains one of those."""
    best = search.pursue(search.apply([rewritten]), value_trouble, cures)
    if best.refusal:
        return best
    for remedy in [remedy for remedy in _for_cuts(best) if remedy not in search.tried]:
        trial = search.added(best, remedy)
        if trial and trial.cuts >= best.cuts:  # it may have left too few operators for an engine
            trial = search.added(trial, SMALL_ENGINES)
        if trial and trial.cuts < best.cuts:
            trial = search.pursue(trial, value_trouble, cures)
            best = min(best, trial, key=_rank)
    for caution in best.verdict.cautions:
        if trial := search.added(best, SUM_IN_FLOAT32 if caution.setting == "use_fp32_acc" else NO_TF32):
            best = min(trial, best, key=_rank)
    for route in search.job.ship_as:
        for remedy in remedies_for(best, route):
            if (trial := search.added(best, remedy)) and ship(search, trial, route).verdict == "works":
                best = trial
    return best


def _for_cuts(trial: Trial) -> Iterator[Remedy]:
    refused = trial.plan.refused
    yield from for_attention(refused)
    if any(nodes.dtype(value) == torch.float64 for node in refused for value in (node, *node.all_input_nodes)):
        yield TRUNCATE_DOUBLE
    if trial.plan.ops(engine=False):
        yield SMALL_ENGINES


def _rank(trial: Trial) -> tuple[float, float]:
    """The lower, the better."""
    return len(_VERDICTS) if trial.compile_error else _VERDICTS.index(trial.verdict.report.verdict), trial.cuts
