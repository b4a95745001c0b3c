"""Which of two trials is the better: right values, fewer cuts, more work in half precision, fewer changes."""

import enum
from typing import NamedTuple

from splitcheck.stages.diagnose.underflow import underflows
from splitcheck.stages.remedies.precision.share import half_share
from splitcheck.stages.remedies.search import Trial


class Values(enum.IntEnum):
    AGREE = enum.auto()
    UNCHECKED = enum.auto()
    DIFFER = enum.auto()
    NONE = enum.auto()
    """`compile()` raises."""


_VALUES = {"agrees": Values.AGREE, "unchecked": Values.UNCHECKED, "differs": Values.DIFFER}


class Score(NamedTuple):
    """The lower, the better."""

    values: Values
    cuts: float
    cautions: int
    """Ways in which a GPU or a quiet input could yet spoil the values."""
    percent_in_float32: int
    changes: int


def score(trial: Trial, with_values: bool = True) -> Score:
    """Without values, nothing is converted or run, and they count as unchecked."""
    changes = len(trial.remedies)
    if trial.refusal:
        return Score(Values.NONE, trial.cuts, 0, 100, changes)
    lowered = trial.partitioner.lowered
    percent_in_float32 = round(100 * (1 - half_share(lowered)))
    if not with_values:
        return Score(Values.UNCHECKED, trial.cuts, 0, percent_in_float32, changes)
    if trial.compile_error:
        return Score(Values.NONE, trial.cuts, 0, percent_in_float32, changes)
    cautions = len(trial.verdict.cautions) + len(list(underflows(lowered)))
    return Score(_VALUES[trial.verdict.report.verdict], trial.cuts, cautions, percent_in_float32, changes)
