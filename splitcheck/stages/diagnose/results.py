"""From a partition to a `Result`."""

from collections.abc import Iterator
from dataclasses import replace

from torch.fx import Node

from splitcheck.core.policies import NAMED, STOCK, Policy
from splitcheck.core.reasons import SMALL_BLOCK
from splitcheck.graph import nodes
from splitcheck.report import Fallback, Reason, Result, Segment
from splitcheck.stages.diagnose.cautions import cautions
from splitcheck.stages.diagnose.crossings import crossing_bytes, cuts, received
from splitcheck.stages.diagnose.explain import Explainer, fallback
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.upstream import has, location
from splitcheck.toolchain.partitioning.emulation import is_emulated
from splitcheck.toolchain.partitioning.partition import Partitioner, Plan, Scenario


def result_of(partitioner: Partitioner, policy: Policy) -> Result:
    plan = partitioner.plan(Scenario(policy))
    emulated = is_emulated(policy, partitioner.lowered.module)
    segments = tuple(_segments(plan))
    total = sum(segment.ops for segment in segments)
    return Result(
        policy=policy.name,
        emulated=emulated,
        engines=plan.counts.engines,
        torch_segments=plan.counts.torch_segments,
        segments=segments,
        fallbacks=tuple(_fallbacks(partitioner, policy, plan)),
        engine_share=len(plan.ops(engine=True)) / total if total else 0.0,
        crossing_bytes=crossing_bytes(plan),
        today=partitioner.plan(Scenario(STOCK)).counts if emulated else None,
        compile_error=plan.compile_error,
        cautions=tuple(cautions(partitioner, plan)),
        as_today=emulated and partitioner.plan(Scenario(STOCK)).parts == plan.parts,
    )


def _fallbacks(partitioner: Partitioner, policy: Policy, plan: Plan) -> list[Fallback]:
    left = plan.ops(engine=False)
    if not left:
        return []
    others = []
    if location().has_policies and plan.refused:
        others = [other for other in NAMED.values() if other != policy]
    supported_by = {other.name: partitioner.supported(Scenario(other)) for other in others}
    found: list[Fallback] = []
    cut_of = cuts(plan)
    with partitioner.checks(Scenario(policy)) as checks:
        explainer = Explainer(checks, policy)
        settings = checks.settings
        stranded = Reason(SMALL_BLOCK, f"supported, but its block has fewer than {settings.min_block_size} operators")
        for node in left:
            if node in plan.supported and settings.min_block_size > 1:
                described = fallback(node, (stranded,))
            else:
                cures = tuple(name for name, supported in supported_by.items() if node in supported)
                described = replace(fallback(node, explainer.reasons(node)), cured_by=cures)
            described = replace(described, inside=tuple(explainer.inside(node)))
            for suffix, op in _as_pytorch_runs_it(node).items():
                found.append(replace(described, node=node.name + suffix, op=op, **cut_of[node]._asdict()))
    return found


def _as_pytorch_runs_it(node: Node) -> dict[str, str]:
    """Operators by the suffix of their node's name. After partitioning, Torch-TensorRT spells out a reshape."""
    if node.target is nodes.aten._reshape_copy.default and has(Hook.RESHAPE_RESTORED):
        return {"_clone": "aten.clone.default", "": "aten.view.default"}
    return {"": nodes.op_name(node)}


def _segments(plan: Plan) -> Iterator[Segment]:
    for part, crossing in zip(plan.parts, received(plan), strict=True):
        if part.engine:
            ops = len(part.ops)
        else:
            ops = sum(len(_as_pytorch_runs_it(node)) for node in part.ops)
        yield Segment("tensorrt" if part.engine else "pytorch", ops, nodes.tensors(*crossing))
