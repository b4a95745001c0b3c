"""Moving a CPU export to the GPU, as the first way out of a trouble that it cures."""

from dataclasses import replace

from splitcheck.errors import NeedsGpu
from splitcheck.report import ModelReport
from splitcheck.stages.diagnose.left_behind import LEFT_ON_THE_CPU
from splitcheck.stages.remedies.cures import way_out
from splitcheck.stages.remedies.remedy import MOVE_TO_GPU
from splitcheck.stages.remedies.search import Trial


def with_the_move_as_a_way_out(report: ModelReport, original: Trial) -> ModelReport:
    cautions = {caution.code for result in report.results for caution in result.cautions}
    if not report.narrowed and LEFT_ON_THE_CPU not in cautions:
        return report
    if moved := cured_by_moving(original):
        return replace(report, ways_out=(way_out(moved),))
    return report


def cured_by_moving(trial: Trial) -> Trial | None:
    """For a CPU export: the moved program, if that compiles and keeps its ranges."""
    if not trial.call.could_be_moved:
        return None
    try:
        moved = trial.search.added(trial, MOVE_TO_GPU)
        is_cured = moved is not None and not moved.compile_error and not moved.partitioner.lowered.narrowed
    except NeedsGpu:
        return None
    return moved if is_cured else None
