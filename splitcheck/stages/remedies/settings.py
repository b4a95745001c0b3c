"""When to try each setting. Advice, ways out, the recipe and shipping all take theirs from this table."""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch.fx import Node

from splitcheck.core.policies import STOCK
from splitcheck.graph import nodes, policy_rules
from splitcheck.graph.walks import reachable, writes_to
from splitcheck.stages.remedies.precision.exclusions import KEEP_IN_FLOAT32
from splitcheck.stages.remedies.remedy import MOVE_TO_GPU, SMALL_ENGINES, Remedy, setting
from splitcheck.stages.remedies.symptoms import Symptoms
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.settings import qualified
from splitcheck.toolchain.install.upstream import has, location

NO_TF32 = setting("keep float32 products out of TF32", disable_tf32=True)
_QUICK_GLOBAL_NODES = 300
"""The global partitioner is far slower than the fast one."""
_SHORT_TAIL = 20
"""Operators. An engine of fewer, after a PyTorch segment, is not worth its two cuts."""


def settings_for(symptoms: Symptoms) -> Iterator[Remedy]:
    """Those that send nothing to PyTorch come first."""
    for entry in _TABLE:
        yield from entry(symptoms)


def _moved_program(symptoms: Symptoms) -> Iterator[Remedy]:
    if symptoms.does_not_lower and symptoms.trial.call.could_be_moved:
        yield MOVE_TO_GPU


def _fused_resizes(symptoms: Symptoms) -> Iterator[Remedy]:
    has_resize = policy_rules.has_resize(symptoms.refused_at_any_depth)
    is_advice = not symptoms.trial.lowering.job.fix  # `fix` rewrites a resize, with better weights
    if has_resize and is_advice and location().has_policies and symptoms.trial.scenario.policy == STOCK:
        cost = "float64 weights move pixels by a few thousandths; see `splitcheck drift`"
        yield setting("fuse antialiased resizes", cost, convert_antialiased_resize=True)


def _small_engines(symptoms: Symptoms) -> Iterator[Remedy]:
    if symptoms.in_pytorch and symptoms.trial.partitioner.lowered.settings.min_block_size > 1:
        yield SMALL_ENGINES


def _truncated_doubles(symptoms: Symptoms) -> Iterator[Remedy]:
    suspects = [value for node in symptoms.refused_at_any_depth for value in (node, *node.all_input_nodes)]
    if symptoms.failing:  # a converter may fail far from the float64 value that it was given
        suspects += nodes.walk(symptoms.trial.partitioner.lowered.module)
    if any(nodes.dtype(node) == torch.float64 for node in suspects):
        yield setting("run float64 as float32", "about 7 digits remain of 16", truncate_double=True)


def _other_partitioner(symptoms: Symptoms) -> Iterator[Remedy]:
    trial = symptoms.trial
    if not symptoms.in_pytorch or trial.plan.counts.cuts <= 1:
        return
    if "saved-no-retrace" in trial.lowering.job.ship_as:  # that can fail on what the global partitioner makes
        return
    lowered = trial.partitioner.lowered
    if trial.lowering.job.advice == "deep" or len(lowered.module.graph.nodes) <= _QUICK_GLOBAL_NODES:
        yield setting("use the other partitioner", use_fast_partitioner=not lowered.settings.use_fast_partitioner)


def _kept_masks(symptoms: Symptoms) -> Iterator[Remedy]:
    trial = symptoms.trial
    if symptoms.differing and trial.verdict.report.stage == "lowering" and trial.partitioner.lowered.taken_as_causal:
        yield setting("keep attention masks", attn_bias_is_causal="proven" if has(Hook.CAUSAL_PROOF) else False)


def _decomposed_attention(symptoms: Symptoms) -> Iterator[Remedy]:
    in_trouble = (*symptoms.refused, *symptoms.failing, *symptoms.differing)
    if has(Hook.DECOMPOSE_ATTENTION) and any("attention" in _as_written(node) for node in in_trouble):
        yield setting("spell attention out in matrix products", decompose_attention=True)


def _state_without_autocast(symptoms: Symptoms) -> Iterator[Remedy]:
    """Autocast would cast a buffer or an input on its way to a write, which then changes only the copy."""
    trial = symptoms.trial
    if not trial.uses_autocast or not symptoms.differing:
        return
    given = trial.lowering.program.graph.find_nodes(op="placeholder")
    writes = [write for node in given for write in writes_to(node)]
    ways_there = reachable(writes, lambda node: node.all_input_nodes[:1])
    yield from _excluded(map(nodes.op_name, filter(nodes.is_operator, ways_there)))


def _operators_without_autocast(symptoms: Symptoms) -> Iterator[Remedy]:
    """For operators that fail to lower or convert, or are wrong, in the type that autocast gave them."""
    trial = symptoms.trial
    if not trial.uses_autocast:
        return
    names = [*map(nodes.written_as, symptoms.failing), *map(_as_written, symptoms.differing)]
    if symptoms.does_not_lower:
        names.append(getattr(trial.refusal, "op", None))
    yield from _excluded(filter(None, names))


def _operators_in_pytorch(symptoms: Symptoms) -> Iterator[Remedy]:
    names = list(map(nodes.op_name, symptoms.differing))
    if symptoms.failing:
        names += [failure.op for failure in symptoms.trial.conversion.failures if failure.node]
    if names:
        yield setting("leave operators to PyTorch", torch_executed_ops=sorted(set(map(qualified, names))))


def _tail_in_pytorch(symptoms: Symptoms) -> Iterator[Remedy]:
    """As after NMS, where a few steps alternate between engines and PyTorch."""
    if not symptoms.in_pytorch:
        return
    sizes = sorted(len(part.ops) for part in symptoms.trial.plan.parts if part.engine)
    if len(sizes) > 1 and sizes[-2] < min(_SHORT_TAIL, sizes[-1]):
        yield setting("leave the smallest engines to PyTorch", min_block_size=sizes[-2] + 1)


def _exact_kernels(symptoms: Symptoms) -> Iterator[Remedy]:
    needed = {caution.setting for caution in symptoms.cautions}
    if "use_fp32_acc" in needed:
        yield setting("add up matrix products in float32", use_fp32_acc=True)
    if "disable_tf32" in needed:
        yield NO_TF32


def _saveable_module(symptoms: Symptoms) -> Iterator[Remedy]:
    if symptoms.route not in (None, "engine") and symptoms.trial.settings.get("require_full_compilation"):
        yield setting("get a module that can be saved", require_full_compilation=False)


def _lifted_buffers(symptoms: Symptoms) -> Iterator[Remedy]:
    if symptoms.route == "engine" and has(Hook.LIFTED_BUFFERS) and symptoms.trial.partitioner.lowered.buffers:
        yield setting("make inputs of the buffers that change", lift_mutable_buffers=True)


_TABLE: tuple[Callable[[Symptoms], Iterator[Remedy]], ...] = (
    _moved_program,
    _fused_resizes,
    _kept_masks,
    _truncated_doubles,
    _decomposed_attention,
    _small_engines,
    _other_partitioner,
    _state_without_autocast,
    _operators_without_autocast,
    _operators_in_pytorch,
    _tail_in_pytorch,
    _exact_kernels,
    _saveable_module,
    _lifted_buffers,
)


def _excluded(names: Iterable[str]) -> Iterator[Remedy]:
    if operators := sorted(set(map(qualified, names))):
        yield setting(KEEP_IN_FLOAT32, autocast_excluded_ops=operators)


def _as_written(node: Node) -> str:
    return nodes.written_as(node) or nodes.op_name(node)
