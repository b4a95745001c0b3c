"""One model, from file to report: open, lower once, partition per policy, then whatever else the job asks for."""

import importlib
import sys
import traceback
from dataclasses import replace
from pathlib import Path

from splitcheck import nodes
from splitcheck.advice import advise
from splitcheck.archive.load import Model, open_model
from splitcheck.archive.names import check_names
from splitcheck.build import with_builds
from splitcheck.diagnose.results import result_of
from splitcheck.drift.run import with_drift
from splitcheck.errors import SplitcheckError, UsageError, brief
from splitcheck.jobs import Job, Progress, no_progress
from splitcheck.report import ModelReport
from splitcheck.rewrite.fix import fix
from splitcheck.timing.run import with_timings
from splitcheck.toolchain.lower import lower
from splitcheck.toolchain.on_gpu import GpuBench
from splitcheck.toolchain.partition import Partitioner
from splitcheck.toolchain.patches.speed import tuned
from splitcheck.toolchain.quiet import quiet
from splitcheck.toolchain.ranges import Ranges
from splitcheck.toolchain.settings import OPERATOR_LISTS
from splitcheck.toolchain.upstream import upstream


def run(job: Job, progress: Progress = no_progress, model: Model | None = None) -> ModelReport:
    """A model that cannot be audited gives a report with an error."""
    try:
        with quiet(job.verbose):
            upstream()
            for name in job.imports:  # after the toolchain, so that they can register converters with it
                _import(name)
            progress("reading")
            with tuned():
                if model is not None:
                    return _examine(model, job, progress)
                with open_model(Path(job.path), job.allow_pickle) as opened:
                    return _examine(opened, job, progress)
    except Exception as error:
        if job.verbose:
            traceback.print_exc()
        ours = f"splitcheck failed: {brief(error)}. Run with --verbose for the traceback."
        message = str(error) if isinstance(error, SplitcheckError) else ours
        return ModelReport(job.path, message, settings=dict(job.settings), wrong_usage=isinstance(error, UsageError))


def _examine(model: Model, job: Job, progress: Progress) -> ModelReport:
    named = {"deny_ops": job.gate_ops} | {setting: job.settings.get(setting) or () for setting in OPERATOR_LISTS}
    doubts = [
        note for option, names in named.items() for note in check_names(names, option, model.program.graph_module)
    ]
    ranges = Ranges(model.program, job.ranges)
    bench = GpuBench(model, job, ranges) if job.time else None  # first, as it fails where there is no GPU
    progress("lowering")
    partitioner = Partitioner(lower(model.program, job.settings), ranges)
    progress("partitioning")
    results = tuple(result_of(partitioner, policy) for policy in job.policies)
    report = ModelReport(
        job.path,
        results=results,
        settings=dict(job.settings),
        notes=(*model.notes, *doubts, *ranges.notes),
        exported_on=str(nodes.cuda_device(model.program.graph_module) or "cpu"),
    )
    if job.advice != "none":
        progress("trying remedies")
        report = replace(report, advice=advise(model, partitioner, job))
    if job.build:
        report = with_builds(report, partitioner, job.policies, job.build, progress)
    if job.time and bench:
        report = with_timings(report, partitioner, job.policies, job.time, bench, progress)
    if job.drift:
        progress("comparing resizes")
        report = with_drift(report, model, job.drift, job.inputs)
    if job.fix_output:
        report = replace(report, fix=fix(model, partitioner, job, job.fix_output, progress))
    return report


def _import(name: str) -> None:
    """`name` is a module, looked for in the working folder too, or the path of a .py file."""
    folder, module = (Path(name).parent, Path(name).stem) if name.endswith(".py") else (Path(), name)
    sys.path.insert(0, str(folder.absolute()))
    try:
        importlib.invalidate_caches()
        found = importlib.import_module(module)
    except Exception as error:
        raise UsageError(
            f"Cannot import '{name}': {brief(error)}. Name a module, or the path of a .py file."
        ) from error
    finally:
        sys.path.remove(str(folder.absolute()))
    if name.endswith(".py") and Path(found.__file__ or "").resolve() != Path(name).resolve():
        raise UsageError(f"Cannot import '{name}': another module is already called '{module}'. Rename the file.")
