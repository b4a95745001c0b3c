"""Moving a CPU export to the GPU, as the first way out of a trouble that it cures."""

from dataclasses import replace

from splitcheck.errors import CompileRaises, NeedsGpu
from splitcheck.report import ModelReport, human_text
from splitcheck.stages.diagnose.left_behind import LEFT_ON_THE_CPU
from splitcheck.stages.remedies.cures import way_out
from splitcheck.stages.remedies.remedy import MOVE_TO_GPU
from splitcheck.stages.remedies.search import Trial


def with_the_move_as_a_way_out(report: ModelReport, original: Trial) -> ModelReport:
    cautions = {caution.code for result in report.results for caution in result.cautions}
    if not report.narrowed and LEFT_ON_THE_CPU not in cautions:
        return report
    moved = _moved(original)
    if moved:
        return replace(report, ways_out=(way_out(moved),))
    return report


def refusal_with_the_move(original: Trial, error: CompileRaises) -> CompileRaises | None:
    """For a model that lowers only once it is moved."""
    if moved := _moved(original):
        return CompileRaises(
            f"{error.cause} Move the program to the GPU before compile(), which gives "
            f"{human_text.partition(moved.plan.counts)}: `{MOVE_TO_GPU.step.type_this}`. Here, add --device cuda."
        )
    return None


def _moved(trial: Trial) -> Trial | None:
    """For a CPU export: the moved program, if that compiles and keeps its ranges."""
    if not trial.call.could_be_moved:
        return None
    try:
        moved = trial.search.added(trial, MOVE_TO_GPU)
        is_cured = moved is not None and not moved.compile_error and not moved.partitioner.lowered.narrowed
    except NeedsGpu:
        return None
    return moved if is_cured else None
