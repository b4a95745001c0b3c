"""One model, from file to report: open, lower once, partition per policy, then whatever else the job asks for."""

import importlib
import sys
import traceback
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from torch.export import ExportedProgram

from splitcheck.core.attempts import Attempt, Progress, no_progress
from splitcheck.core.jobs import Job
from splitcheck.errors import (
    CompileRaises,
    OutOfResources,
    SplitcheckError,
    UsageError,
    brief,
    raise_if_out_of_resources,
    shortages_told_apart,
)
from splitcheck.graph import nodes
from splitcheck.graph.archive.load import Model, open_model
from splitcheck.graph.archive.names import check_names
from splitcheck.graph.copying import copy_program
from splitcheck.graph.dimensions import has_derived_sizes, sizes_named
from splitcheck.graph.execution.samples import check_samples
from splitcheck.graph.quantisers import precision_name
from splitcheck.report import ModelReport
from splitcheck.stages.build import with_builds
from splitcheck.stages.checking import checked, trials_by_policy
from splitcheck.stages.diagnose.idle_settings import idle_settings, unchecked_precision
from splitcheck.stages.diagnose.inputs import described_inputs
from splitcheck.stages.diagnose.results import result_of
from splitcheck.stages.drift.resizes import with_drift
from splitcheck.stages.fix.devices import search_for_fix
from splitcheck.stages.fix.fixing import fix
from splitcheck.stages.reference import with_reference
from splitcheck.stages.remedies.search import Search, Trial
from splitcheck.stages.ship import unsaveable
from splitcheck.stages.suggestions import Suggestion, refusal_with_a_way_out, suggestions
from splitcheck.stages.timing.variants import with_timings
from splitcheck.toolchain.call.ranges import Ranges
from splitcheck.toolchain.install.settings import OPERATOR_LISTS
from splitcheck.toolchain.on_gpu import GpuBench
from splitcheck.toolchain.partitioning.checks import why_unreliable
from splitcheck.toolchain.partitioning.partition import Partitioner
from splitcheck.toolchain.patches.importing import load
from splitcheck.toolchain.patches.tuning import registry_unvalidated
from splitcheck.toolchain.quiet import quiet

_DERIVED_SIZES = (
    "An input's size is derived, as in 32 * rows. After a plain torch.export.load, compile() raises on such a size. "
    "The call that `splitcheck fix` prints mends it."
)


def run(
    job: Job, attempt: Attempt, progress: Progress = no_progress, keep: Callable[[ModelReport], None] = lambda _: None
) -> ModelReport:
    """A model that cannot be audited gives a report with an error.

    `keep` is given the answer before each search for remedies, which the process may not outlive.
    """
    report = ModelReport(job.path, settings=dict(job.settings), upgrade_from=job.upgrade_from)
    try:
        with quiet(attempt.verbose):
            load(job.toolchain)
            for name in job.imports:  # after the toolchain, so that they can register converters with it
                _import(name)
            progress("reading")
            with (
                registry_unvalidated(),
                _opened(job, attempt) as file,
                sizes_named(file.program),
                with_reference(file, job) as model,
            ):
                report = replace(report, unreliable=why_unreliable(model.program.graph_module))
                answer, pending = _examine(report, model, job, attempt, progress)
                for suggest in pending:
                    keep(answer)
                    progress("trying remedies")
                    answer = _as_far_as_it_goes(suggest, answer, attempt)
                return answer
    except (Exception, OutOfResources) as error:
        if attempt.verbose:
            traceback.print_exc()
        return _failed(report, error)


def _as_far_as_it_goes(suggest: Suggestion, answer: ModelReport, attempt: Attempt) -> ModelReport:
    """Whatever stops a search for remedies, the answer stands, and with it the exit code."""
    try:
        with shortages_told_apart():
            return suggest(answer)
    except (SplitcheckError, OutOfResources) as error:
        return answer.cut_short(_message(error))
    except Exception as error:
        if attempt.verbose:
            traceback.print_exc()
        return answer.cut_short(f"That is a bug in splitcheck ({brief(error)}). Run with --verbose for the traceback.")


def _failed(report: ModelReport, error: BaseException) -> ModelReport:
    message = _message(error)
    if report.unreliable:
        message += f" That may not happen on a GPU host: {report.unreliable}."
    raises = isinstance(error, CompileRaises) and not report.unreliable
    return replace(report, error=message, wrong_usage=isinstance(error, UsageError), compile_raises=raises)


def _message(error: BaseException) -> str:
    if isinstance(error, SplitcheckError):
        return str(error)
    if isinstance(error, OutOfResources | MemoryError):
        cause = str(error) or "MemoryError"
        return f"This machine ran short ({cause}), which says nothing about the model. Use a larger one, or --jobs 1."
    return f"splitcheck failed: {brief(error)}. Run with --verbose for the traceback."


def _examine(
    report: ModelReport, model: Model, job: Job, attempt: Attempt, progress: Progress
) -> tuple[ModelReport, Iterable[Suggestion]]:
    """The answer, which is all that a gate reads, and what may yet be added to it."""
    ranges = Ranges(model.program, job.ranges)
    report = _with_the_file_described(report, model, job, ranges)
    bench = GpuBench(model, job, ranges) if job.time else None  # before the work, as it fails where there is no GPU
    progress("lowering")
    search = _search(model, job, ranges, progress)
    report = replace(report, device="cuda" if search.original.call.moves_the_program else None)
    if refusal := search.original.refusal:
        if job.fix and attempt.output:  # a rewrite or a setting may yet make it lower
            with suppress(CompileRaises):
                return _with_fix(report, search, attempt.output), ()
        return _failed(report, refusal), [lambda answer: _failed(answer, refusal_with_a_way_out(search))]
    progress("partitioning")
    trials = trials_by_policy(search)
    report = _partitioned(report, search, trials, attempt)
    partitioner = search.original.partitioner
    if job.build:
        report = with_builds(report, partitioner, job, attempt.crashed, progress)
    if bench:
        report = with_timings(report, partitioner, job, bench, progress)
    if job.compares_resizes:
        progress("comparing resizes")
        report = with_drift(report, model, job, attempt.output)
    if job.fix and attempt.output:
        report = _with_fix(report, search, attempt.output)
    return report, suggestions(search, trials)


def _search(model: Model, job: Job, ranges: Ranges, progress: Progress) -> Search:
    if job.fix:
        return search_for_fix(model, job, ranges, progress)
    if job.time:  # only a program on the GPU can be timed, and the report is of what was
        return Search(model, job, ranges, progress, "cuda")
    return Search(model, job, ranges, progress, job.device)


def _with_fix(report: ModelReport, search: Search, output: Path) -> ModelReport:
    found = fix(search, output)
    return replace(report, fix=found, device=found.device)


def _partitioned(report: ModelReport, search: Search, trials: dict[str, Trial], attempt: Attempt) -> ModelReport:
    """With a result for each policy, converted, and verified and shipped if the job asks for that."""
    partitioner = search.original.partitioner
    lowered = partitioner.lowered
    results = [result_of(partitioner, policy) for policy in search.job.chosen_policies]
    report = replace(
        report,
        results=tuple(checked(results, trials, attempt)),
        notes=(*report.notes, *unchecked_precision(lowered, search.job), *unsaveable(search.original)),
        precision=precision_name(search.model.program) or lowered.precision,
        narrowed=tuple(nodes.complaint(node, how) for node, how in lowered.narrowed.items()),
    )
    return _with_what_was_left_behind(report, search.model, partitioner, attempt)


def _with_the_file_described(report: ModelReport, model: Model, job: Job, ranges: Ranges) -> ModelReport:
    notes = [*model.notes, *_check_operator_names(model, job), *idle_settings(model.program, job.settings)]
    if job.inputs and (job.verify or job.time or job.fix or job.model_outputs):
        notes += job.input_notes
        notes += check_samples(job.inputs, model.program)
    notes += ranges.notes
    if has_derived_sizes(model.program) and not job.fix:
        notes.append(_DERIVED_SIZES)
    return replace(
        report,
        notes=tuple(notes),
        exported_on=str(nodes.cuda_device(model.program.graph_module) or "cpu"),
        inputs=tuple(described_inputs(model.program, ranges)),
    )


def _with_what_was_left_behind(
    report: ModelReport, model: Model, partitioner: Partitioner, attempt: Attempt
) -> ModelReport:
    """Says which of the caller's operators and converters this model needs, and the worker lacks."""
    if attempt.left_behind is None:
        return report
    worker = "did not reach the worker process that answered"
    notes = [f"{op} {worker}. One that torch.library.custom_op defines does." for op in model.stand_in_ops]
    report = replace(report, notes=(*report.notes, *notes))
    if lost := attempt.left_behind.intersection(map(nodes.op_name, nodes.walk(partitioner.lowered.module))):
        why = f"your converter for {', '.join(sorted(lost))} {worker}. Audit on the command line, with --import"
        return replace(report, unreliable=why)
    return report


def _opened(job: Job, attempt: Attempt) -> AbstractContextManager[Model]:
    if isinstance(attempt.source, ExportedProgram):
        return nullcontext(Model(copy_program(attempt.source)))
    return open_model(attempt.source or Path(job.path), job.allow_pickle)


def _check_operator_names(model: Model, job: Job) -> list[str]:
    named = {"deny_ops": job.denied_ops} | {setting: job.settings.get(setting) or [] for setting in OPERATOR_LISTS}
    return [note for option, names in named.items() for note in check_names(names, option, model.program.graph_module)]


def _import(name: str) -> None:
    """`name` is a module, looked for in the working folder too, or the path of a .py file."""
    if name.endswith(".py"):
        folder = Path(name).parent
        module = Path(name).stem
    else:
        folder = Path()
        module = name
    sys.path.insert(0, str(folder.absolute()))
    try:
        importlib.invalidate_caches()
        found = importlib.import_module(module)
    except Exception as error:
        raise_if_out_of_resources(error)
        raise UsageError(
            f"Cannot import '{name}': {brief(error)}. Name a module, or the path of a .py file."
        ) from error
    finally:
        sys.path.remove(str(folder.absolute()))
    if name.endswith(".py") and Path(found.__file__ or "").resolve() != Path(name).resolve():
        raise UsageError(f"Cannot import '{name}': another module is already called '{module}'. Rename the file.")
