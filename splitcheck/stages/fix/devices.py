"""A CPU export is compiled on a GPU. So `fix` moves it there, unless the user names a device or moving cannot work."""

from dataclasses import replace

import torch
from torch.fx import Node

from splitcheck.core.attempts import Progress
from splitcheck.core.jobs import Job
from splitcheck.errors import NeedsGpu
from splitcheck.graph import nodes
from splitcheck.graph.archive.load import Model
from splitcheck.graph.cuda_kernels import HALVES, Kernel, computed_in, cuda_kernel
from splitcheck.stages.fix.assessment import Assessment
from splitcheck.stages.fix.rules import parse_rule, uint8_resize
from splitcheck.stages.remedies.precision.always_wide import half_types
from splitcheck.stages.remedies.remedy import Remedy
from splitcheck.stages.remedies.search import Search
from splitcheck.toolchain.call.ranges import Ranges
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.upstream import has


def search_for_fix(model: Model, job: Job, ranges: Ranges, progress: Progress) -> Search:
    """On the device that the rewrites are chosen for, and strongly typed where the file is to have half precision."""
    is_weak_by_default = not has(Hook.STRONGLY_TYPED_BY_DEFAULT) and "enabled_precisions" not in job.settings
    if is_weak_by_default and (job.precision or half_types(model.program)):
        job = job.model_copy(update={"settings": {"use_explicit_typing": True} | job.settings})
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
    if job.device is None and any(map(_is_for_the_cpu, steps)):
        return replace(rewritten.remedy, device="cpu")
    return rewritten.remedy


def _keeps_a_cpu_only_step(model: Model, job: Job) -> bool:
    cpu_only = list(filter(_is_for_the_cpu, nodes.walk(model.program.graph_module)))
    if uint8_resize.RULE.name in map(parse_rule, job.allow):
        return not all(map(nodes.resize_call, cpu_only))
    return bool(cpu_only)


def _is_for_the_cpu(node: Node) -> bool:
    """A step that lacks a kernel only in half precision is kept in float32."""
    return cuda_kernel(node, torch.float32 if computed_in(node) in HALVES else None) is Kernel.MISSING
