"""Which of two trials is the better, for rewrites, recipes, advice and ways out alike."""

import enum
import math
from typing import NamedTuple

from splitcheck.stages.diagnose.crossings import crossing_bytes
from splitcheck.stages.diagnose.underflow import underflows
from splitcheck.stages.remedies.precision.share import half_share
from splitcheck.stages.remedies.remedy import Effort
from splitcheck.stages.remedies.search import Trial


class Stage(enum.IntEnum):
    """How far a trial is taken. What a later stage would show counts as unchecked."""

    PARTITION = enum.auto()
    CONVERSION = enum.auto()
    VALUES = enum.auto()


class Values(enum.IntEnum):
    AGREE = enum.auto()
    UNCHECKED = enum.auto()
    DIFFER = enum.auto()
    DOES_NOT_COMPILE = enum.auto()
    DOES_NOT_LOWER = enum.auto()


_VALUES = {"agrees": Values.AGREE, "unchecked": Values.UNCHECKED, "differs": Values.DIFFER}


class Result(NamedTuple):
    """What the user gets. The lower, the better."""

    values: Values
    faults: int = 0
    """Nodes that do not convert, or whose lowering narrows a dimension."""
    cuts: float = math.inf
    cautions: int = 0
    """Ways in which a GPU or a quiet input could yet spoil the values."""
    percent_in_float32: int = 100
    crossing_bytes: float = math.inf
    ops_in_pytorch: int = 0


def score(trial: Trial, stage: Stage = Stage.VALUES) -> tuple[Result, Effort, int]:
    """Between equal results, the less work for the user the better, and then the fewer changes."""
    effort = max((remedy.effort for remedy in trial.remedies), default=Effort.SETTING)
    return result(trial, stage), effort, len(trial.remedies)


def result(trial: Trial, stage: Stage = Stage.VALUES) -> Result:
    if trial.refusal:
        return Result(Values.DOES_NOT_LOWER)
    plan = trial.plan
    lowered = trial.partitioner.lowered
    crossing = crossing_bytes(plan)
    found = Result(
        Values.DOES_NOT_COMPILE if plan.compile_error else Values.UNCHECKED,
        cuts=trial.cuts,
        crossing_bytes=math.inf if crossing is None else crossing,
        ops_in_pytorch=len(plan.ops(engine=False)),
    )
    if stage == Stage.PARTITION:
        return found
    found = found._replace(faults=len(lowered.narrowed) + len(trial.conversion.failures))
    if trial.compile_error:
        return found._replace(values=Values.DOES_NOT_COMPILE)
    if stage == Stage.CONVERSION:
        return found
    return found._replace(
        values=_VALUES[trial.verdict.report.verdict],
        cautions=len(trial.verdict.cautions) + len(list(underflows(lowered))),
        percent_in_float32=round(100 * (1 - (half_share(lowered) or 0))),
    )
