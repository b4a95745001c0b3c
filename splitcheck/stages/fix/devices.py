"""A CPU export is compiled on a GPU. So `fix` moves it there, unless a step stays that has no CUDA kernel."""

from dataclasses import replace

from splitcheck.core.jobs import Job
from splitcheck.errors import NeedsGpu
from splitcheck.graph import nodes
from splitcheck.graph.archive.load import Model
from splitcheck.graph.moving import lacks_cuda_kernel
from splitcheck.stages.fix.assessment import Assessment
from splitcheck.stages.fix.rules import parse_rule, uint8_resize
from splitcheck.stages.remedies.remedy import Remedy
from splitcheck.stages.remedies.search import Search


def device_to_rewrite_for(job: Job, model: Model) -> str:
    rewrites_resizes = uint8_resize.RULE.name in map(parse_rule, job.allow)
    for node in filter(lacks_cuda_kernel, nodes.walk(model.program.graph_module)):
        if not (rewrites_resizes and nodes.resize_call(node)):
            return "cpu"
    return "cuda"


def on_a_device_that_lowers_here(search: Search) -> Search:
    """With no GPU, torch cannot trace every step of a moved program."""
    try:
        _ = search.original.refusal
    except NeedsGpu:
        return Search(search.model, search.job.model_copy(update={"device": "cpu"}), search.ranges, search.progress)
    return search


def on_a_device_that_runs_it(rewritten: Assessment) -> Remedy:
    """A rule that was allowed may still have left such a step."""
    if any(map(lacks_cuda_kernel, nodes.walk(rewritten.draft.program.graph_module))):
        return replace(rewritten.remedy, device="cpu")
    return rewritten.remedy
