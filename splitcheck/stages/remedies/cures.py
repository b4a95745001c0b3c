"""Curing a model that does not compile, or that computes something else."""

from collections.abc import Hashable, Iterator

from splitcheck.graph import nodes
from splitcheck.report import WayOut
from splitcheck.stages.remedies.precision.choosing import proposals
from splitcheck.stages.remedies.remedy import MOVE_TO_GPU, Remedy, total_cost
from splitcheck.stages.remedies.score import Values, score
from splitcheck.stages.remedies.search import Trial, Trouble
from splitcheck.stages.remedies.settings import settings_for
from splitcheck.stages.remedies.symptoms import loses_digits, of_first_failure
from splitcheck.toolchain.call.keywords import as_keywords

LOWERING, CONVERSION, OPERATORS = range(3)


def compiling(trial: Trial) -> Trial:
    """With the settings that make it compile, as far as any do."""
    return trial.search.pursue(trial, _compile_trouble, _cures)


def agreeing(trial: Trial) -> Trial:
    """With the settings that give the best values. That is the trial itself where none help."""
    cured = _with_right_operators(trial)
    if loses_digits(cured):
        cured = with_steps_in_float32(cured)
    return min(trial, cured, key=score)


def with_steps_in_float32(trial: Trial) -> Trial:
    """The first proposal that agrees, or else the trial itself."""
    failed: list[Trial] = []
    for remedy in proposals(trial, failed):
        candidate = trial.search.added(trial, remedy)
        if candidate is None:
            continue
        candidate = _with_right_operators(candidate)
        if score(candidate).values <= Values.UNCHECKED:
            return candidate
        failed.append(candidate)
    return trial


def _with_right_operators(trial: Trial) -> Trial:
    return trial.search.pursue(trial, _operator_trouble, _cures)


def _cures(trial: Trial) -> Iterator[Remedy]:
    return settings_for(of_first_failure(trial))


def _compile_trouble(trial: Trial) -> Trouble | None:
    if trial.refusal:
        return Trouble(LOWERING, frozenset([str(trial.refusal)]))
    if trial.compile_error:
        failing = [failure.op for failure in trial.conversion.failures]
        return Trouble(CONVERSION, frozenset(failing or [trial.compile_error]))
    return None


def _operator_trouble(trial: Trial) -> Trouble | None:
    if trouble := _compile_trouble(trial):
        return trouble
    # An operator that is wrong in one module will be in the next.
    culprits: frozenset[Hashable] = frozenset(map(nodes.op_name, of_first_failure(trial).differing))
    if not culprits:
        return None
    return Trouble(OPERATORS, culprits)


def conversion_way_out(trial: Trial) -> tuple[WayOut, ...]:
    """Settings with which nothing fails, and nothing more is unchecked than before."""
    cured = compiling(trial)
    if cured.compile_error or len(cured.conversion.unchecked) > len(trial.conversion.unchecked):
        return ()
    return (way_out(cured),)


def values_way_out(trial: Trial) -> tuple[WayOut, ...]:
    """Settings with which the model was lowered, converted and verified again, and agreed."""
    cured = agreeing(trial)
    if score(cured).values != Values.AGREE:
        return ()
    return (way_out(cured),)


def way_out(trial: Trial) -> WayOut:
    changed = {name: trial.settings[name] for remedy in trial.remedies for name in remedy.settings}
    lines = [as_keywords(changed)] if changed else []
    if MOVE_TO_GPU in trial.remedies:
        lines.insert(0, f"{MOVE_TO_GPU.step.type_this}  # here, --device cuda")
    counts = trial.plan.counts
    return WayOut("\n".join(lines), total_cost(trial.remedies), counts.engines, counts.torch_segments)
