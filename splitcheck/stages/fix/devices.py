"""A CPU export is compiled on a GPU. So `fix` moves it there, unless the user names a device or moving cannot work."""

from dataclasses import replace

from splitcheck.core.attempts import Progress
from splitcheck.core.jobs import Job
from splitcheck.errors import NeedsGpu
from splitcheck.graph import nodes
from splitcheck.graph.archive.load import Model
from splitcheck.graph.moving import lacks_cuda_kernel
from splitcheck.stages.fix.assessment import Assessment
from splitcheck.stages.fix.rules import parse_rule, uint8_resize
from splitcheck.stages.remedies.remedy import Remedy
from splitcheck.stages.remedies.search import Search
from splitcheck.toolchain.call.ranges import Ranges


def search_for_fix(model: Model, job: Job, ranges: Ranges, progress: Progress) -> Search:
    """On the device that the rewrites are chosen for."""
    if job.device or _keeps_a_cpu_only_step(model, job):
        return Search(model, job, ranges, progress, job.device or "cpu")
    moved = Search(model, job, ranges, progress, "cuda")
    try:
        _ = moved.original.refusal
    except NeedsGpu:  # with no GPU, torch cannot trace every step of a moved program
        return Search(model, job, ranges, progress, "cpu")
    return moved


def on_a_device_that_runs_it(rewritten: Assessment, job: Job) -> Remedy:
    """A rule that was allowed may still have left a step that has no CUDA kernel."""
    steps = nodes.walk(rewritten.draft.program.graph_module)
    if job.device is None and any(map(lacks_cuda_kernel, steps)):
        return replace(rewritten.remedy, device="cpu")
    return rewritten.remedy


def _keeps_a_cpu_only_step(model: Model, job: Job) -> bool:
    cpu_only = list(filter(lacks_cuda_kernel, nodes.walk(model.program.graph_module)))
    if uint8_resize.RULE.name in map(parse_rule, job.allow):
        return not all(map(nodes.resize_call, cpu_only))
    return bool(cpu_only)
