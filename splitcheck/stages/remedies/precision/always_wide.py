"""The steps that stay in float32 whatever the samples show."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.cuda_kernels import HALVES, Kernel, cuda_kernel, is_on_gpu
from splitcheck.graph.execution.inputs import exported_sample
from splitcheck.graph.flow import Flow
from splitcheck.graph.lost_numbers import lost_numbers, masked_by_inputs, readers_of
from splitcheck.graph.operator_kinds import is_product
from splitcheck.graph.positions import on_integers, on_state
from splitcheck.graph.typed import own_type, rounds, steps
from splitcheck.stages.diagnose.underflow import floors, squares_before
from splitcheck.stages.remedies.precision.share import share_in
from splitcheck.stages.remedies.remedy import AS_EXPORTED, Rewritten, Typing
from splitcheck.stages.remedies.search import Trial
from splitcheck.toolchain.install.settings import qualified, without_precision

_AVERAGES = re.compile("upsample|pool")
"""The rewrite of one of these makes no position, and no value larger than those that it reads."""
_NO_HALF_ON_THE_CPU = re.compile(r"avg_pool3d|_upsample_\w+_aa|rrelu|polygamma|round\.decimals|margin_loss")
"""Of the operators that have it on CUDA."""
DROWNS = -1e30
"""In float32, a mask this low leaves nothing of a score. `masked-rows` takes it out of a row that has no other."""
MASKED_ROWS = "in half precision, it would give NaN where a whole row is masked"
_MOSTLY = 0.5


def first_typing(trial: Trial) -> Typing | None:
    """For the precision that was asked for, or else the model's own. None for a model that is to stay in float32."""
    job = trial.search.job
    rewritten = trial.lowering.rewritten
    every_step = steps(rewritten.program)
    asked = job.precision or without_precision(job.settings)[0]
    own = half_types(rewritten.program)
    if not asked and len(own) != 1:
        return None
    half = getattr(torch, asked) if asked else own.pop()
    wide: dict[Node, str] = {}
    if not asked or (share_in(rewritten.program.graph_module) or 0) > _MOSTLY:
        as_exported = (step for step in every_step if not asked or step not in rewritten.added)
        wide = {step: AS_EXPORTED for step in as_exported if own_type(step) == torch.float32 and rounds(step)}
    for found, why in _reasons(trial, every_step, half):
        wide = dict.fromkeys(set(found).intersection(every_step), why) | wide
    return Typing(rewritten, half, wide)


def half_types(program: ExportedProgram) -> set[torch.dtype]:
    return set(HALVES).intersection(map(own_type, steps(program)))


def _reasons(trial: Trial, every_step: list[Node], half: torch.dtype) -> Iterator[tuple[Iterable[Node], str]]:
    """Of a step's reasons, the report gives the first."""
    job = trial.search.job
    rewritten = trial.lowering.rewritten
    name = nodes.dtype_name(half)
    rounding = list(filter(rounds, every_step))
    light = [step for step in rounding if not is_product(step) and own_type(step) == torch.float32]
    in_pytorch = set() if trial.refusal else set(map(trial.partitioner.lowered.original_of, trial.plan.refused))
    exclusions = job.autocast | job.settings
    yield (step for step in every_step if _is_excluded(step, exclusions)), "your settings exclude it from autocast"
    yield (step for step in rounding if _lacks_kernel(step, half, step in in_pytorch)), f"CUDA may lack a {name} kernel"
    yield (step for step in light if step in in_pytorch), "it stays in PyTorch, where a cast could add a cut"
    yield (step for step in light if _needs_its_digits(step, rewritten)), "its rewrite needs the digits"
    yield filter(_has_no_half_on_its_cpu, light), f"the CPU has no {name} kernel, and the file is to run there too"
    flow = Flow(rewritten.program)
    yield on_integers(flow, rewritten.origins).intersection(rounding), "it computes on lengths or positions"
    yield on_state(flow).intersection(rounding), "its rounding would add up over the calls, or the turns of a loop"
    masked = masked_by_inputs(flow)
    for holder, number in lost_numbers(flow, half, exported_sample(trial.search.model, job)):
        spoilt = masked if number > DROWNS else ()
        readers = (step for step in readers_of(holder, flow) if step in spoilt or not is_product(step))
        yield [holder, *filter(rounds, readers)], f"{name} cannot hold {number:.8g}"
    yield (step for step in masked if "masked-rows" not in rewritten.added.get(step, ())), MASKED_ROWS
    for floor in floors(rewritten.program, half):
        why = f"{name} cannot hold the constant {floor.constant:g}, which keeps a value from zero"
        yield filter(rounds, [*squares_before(floor.floor), *floor.steps]), why
        yield [floor.floor], why


def _is_excluded(step: Node, settings: Mapping[str, Any]) -> bool:
    by_module = (
        re.match(text, nodes.written_at(step).module) for text in settings.get("autocast_excluded_nodes") or ()
    )
    by_name = (re.match(text, step.name) for text in settings.get("autocast_excluded_node_names") or ())
    names = {qualified(nodes.op_name(step)), qualified(str(nodes.packet(step)))}
    return any(by_module) or any(by_name) or not names.isdisjoint(settings.get("autocast_excluded_ops") or ())


def _lacks_kernel(step: Node, half: torch.dtype, is_in_pytorch: bool) -> bool:
    """Where it is known to, the step stays wide in an engine too, so that the file still runs in plain PyTorch."""
    kernel = cuda_kernel(step, half)
    return kernel is Kernel.MISSING or (kernel is Kernel.UNKNOWN and is_in_pytorch)


def _needs_its_digits(step: Node, rewritten: Rewritten) -> bool:
    """A rewrite computes what the operator's kernel kept to itself, in float32: positions, sums of squares, bytes."""
    if step not in rewritten.added:
        return False
    origin = rewritten.origins[step]
    return not (own_type(origin) and _AVERAGES.search(nodes.op_name(origin)))


def _has_no_half_on_its_cpu(step: Node) -> bool:
    return bool(_NO_HALF_ON_THE_CPU.search(nodes.op_name(step))) and not is_on_gpu(step)
