"""Curing a model that does not compile, or that computes something else."""

from collections.abc import Iterator

from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.operator_kinds import is_product
from splitcheck.report import WayOut, human_text
from splitcheck.stages.remedies.precision.choosing import MARGIN, choose
from splitcheck.stages.remedies.remedy import MOVE_TO_GPU, NO_COST, Typing
from splitcheck.stages.remedies.score import Stage, Values, result, score
from splitcheck.stages.remedies.search import Trial
from splitcheck.stages.remedies.settings import settings_for
from splitcheck.stages.remedies.symptoms import loses_digits, of_first_failure
from splitcheck.toolchain.call.keywords import as_keywords

_ROUNDS = 8
"""Curing one fault can bring another to light."""
_MARGINS = (MARGIN / 2, MARGIN / 4)
"""For each further search, after an engine has lost more digits than PyTorch did."""
_IN_AN_ENGINE = "otherwise an engine loses too many digits"


def agreeing(trial: Trial) -> Trial:
    """With the remedies that give the best values. That is the trial itself where none help."""
    cured = pursued(trial)
    for margin in _MARGINS:
        if cured.typing and loses_digits(cured):
            blamed = dict.fromkeys(_blamed(cured, cured.typing), _IN_AN_ENGINE)
            cured = _retyped(cured, choose(cured.search, cured.typing.widened(blamed), margin))
    if cured.typing and loses_digits(cured):
        light = (step for step in cured.typing.narrow if not is_product(step))
        cured = _retyped(cured, cured.typing.widened(dict.fromkeys(light, _IN_AN_ENGINE)))
    return min(trial, cured, key=score)


def _retyped(trial: Trial, typing: Typing) -> Trial:
    return pursued(trial.search.added(trial, typing.remedy) or trial)


def _blamed(trial: Trial, typing: Typing) -> Iterator[Node]:
    """The steps at which the outputs' errors begin."""
    losses = trial.verdict.losses
    originals = {node for loss in losses for node in (loss.node, loss.shown_by)}
    originals.update(reader for loss in losses if loss.is_overflow for reader in loss.node.users)
    return (step for step in typing.narrow if typing.original_of(step) in originals)


def pursued(trial: Trial, stage: Stage = Stage.VALUES) -> Trial:
    """Adds remedies one by one, until there is no culprit up to that stage, or nothing helps.

    In each round it takes the first that helps and adds no cut, or else the best that helps.
    """
    for _ in range(_ROUNDS):
        if not _culprits(trial, stage):
            break
        helpful = []
        for remedy in settings_for(of_first_failure(trial)):
            changed = trial.search.added(trial, remedy)
            if changed and _helps(changed, trial, stage):
                helpful.append(changed)
                if changed.cuts <= trial.cuts:
                    break
        if not helpful:
            break
        trial = min(helpful, key=lambda candidate: score(candidate, Stage.PARTITION))
    return trial


def _helps(changed: Trial, trial: Trial, stage: Stage) -> bool:
    """Whether the model gets further, or gets as far with one culprit gone."""
    before = result(trial, Stage.CONVERSION).values
    after = result(changed, Stage.CONVERSION).values
    return after < before or (after == before and not _culprits(trial, stage) <= _culprits(changed, stage))


def _culprits(trial: Trial, stage: Stage) -> set[str]:
    """By operator, since one that is wrong in one module will be in the next."""
    if trial.compile_error:
        failures = () if trial.refusal else trial.conversion.failures
        return {failure.op for failure in failures} or {trial.compile_error}
    return set(map(nodes.op_name, of_first_failure(trial).differing if stage == Stage.VALUES else ()))


def conversion_way_out(trial: Trial) -> tuple[WayOut, ...]:
    """Settings with which nothing fails, and nothing more is unchecked than before."""
    cured = pursued(trial, Stage.CONVERSION)
    if cured.compile_error or len(cured.conversion.unchecked) > len(trial.conversion.unchecked):
        return ()
    return (way_out(cured),)


def values_way_out(trial: Trial) -> tuple[WayOut, ...]:
    """Settings with which the model was lowered, converted and verified again, and agreed."""
    cured = agreeing(trial)
    if result(cured).values != Values.AGREE:
        return ()
    return (way_out(cured),)


def way_out(trial: Trial) -> WayOut:
    changed = {name: trial.settings[name] for remedy in trial.remedies for name in remedy.settings}
    lines = [as_keywords(changed)] if changed else []
    if MOVE_TO_GPU in trial.remedies:
        lines.insert(0, f"{MOVE_TO_GPU.step.type_this}  # here, --device cuda")
    counts = trial.plan.counts
    cost = human_text.joined(remedy.step.cost for remedy in trial.remedies if remedy.step.cost != NO_COST) or NO_COST
    slower = human_text.joined(remedy.step.speed_cost for remedy in trial.remedies)
    return WayOut("\n".join(lines), cost, counts.engines, counts.torch_segments, speed_cost=slower)
