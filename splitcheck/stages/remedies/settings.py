"""When to try each setting. Advice, ways out, the recipe and shipping all take theirs from this table."""

from collections.abc import Callable, Iterator

import torch
from torch.fx import Node

from splitcheck.core.policies import STOCK
from splitcheck.graph import nodes, policy_rules
from splitcheck.stages.remedies.remedy import SMALL_ENGINES, Remedy, setting
from splitcheck.stages.remedies.symptoms import Symptoms
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.settings import qualified
from splitcheck.toolchain.install.upstream import has, location

NO_TF32 = setting("keep float32 products out of TF32", speed_cost="they do without the tensor cores", disable_tf32=True)
_RULED_OUT_BY = {
    "disable_tf32": NO_TF32,
    "use_fp32_acc": setting(
        "add up matrix products in float32", speed_cost="GeForce GPUs then multiply at half the rate", use_fp32_acc=True
    ),
}
_NOT_FUSED = "operators in PyTorch run one by one, and behind a cut"
_QUICK_GLOBAL_NODES = 300
"""The global partitioner is far slower than the fast one."""
_SHORT_TAIL = 20
"""Operators. An engine of fewer, after a PyTorch segment, is not worth its two cuts."""


def settings_for(symptoms: Symptoms) -> Iterator[Remedy]:
    """Those that send nothing to PyTorch come first."""
    for entry in _TABLE:
        yield from entry(symptoms)


def _fused_resizes(symptoms: Symptoms) -> Iterator[Remedy]:
    has_resize = policy_rules.has_resize(symptoms.refused_at_any_depth)
    is_advice = not symptoms.trial.lowering.job.fix  # `fix` rewrites a resize, with better weights
    if has_resize and is_advice and location().has_policies and symptoms.trial.scenario.policy == STOCK:
        cost = "float64 weights move pixels by a few thousandths; see `splitcheck drift`"
        slower = "the resize itself is slower in an engine"
        yield setting("fuse antialiased resizes", cost, slower, convert_antialiased_resize=True)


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
        value = "proven" if has(Hook.CAUSAL_PROOF) else False
        yield setting("keep attention masks", speed_cost="attention reads its whole mask", attn_bias_is_causal=value)


def _decomposed_attention(symptoms: Symptoms) -> Iterator[Remedy]:
    in_trouble = (*symptoms.refused, *symptoms.failing, *symptoms.differing)
    if has(Hook.DECOMPOSE_ATTENTION) and any("attention" in _as_written(node) for node in in_trouble):
        slower = "attention may lose its fused kernel"
        yield setting("spell attention out in matrix products", speed_cost=slower, decompose_attention=True)


def _operators_in_float32(symptoms: Symptoms) -> Iterator[Remedy]:
    """For operators that fall back, fail to lower or convert, or are wrong, in the type that `fix` gave them."""
    trial = symptoms.trial
    if trial.typing is None:
        return
    names = set(map(_as_written, (*symptoms.refused, *symptoms.failing, *symptoms.differing)))
    names.add(getattr(trial.refusal, "op", ""))
    named = (node for node in nodes.walk(trial.typing.untyped.program.graph_module) if nodes.op_name(node) in names)
    if steps := {step for node in named for step in nodes.with_inside(node)}.intersection(trial.typing.narrow):
        why = f"in {nodes.dtype_name(trial.typing.half)}, Torch-TensorRT refuses it or gets it wrong"
        yield trial.typing.widened(dict.fromkeys(steps, why)).remedy


def _operators_in_pytorch(symptoms: Symptoms) -> Iterator[Remedy]:
    names = list(map(nodes.op_name, symptoms.differing))
    if symptoms.failing:
        names += [failure.op for failure in symptoms.trial.conversion.failures if failure.node]
    if names:
        operators = sorted(set(map(qualified, names)))
        yield setting("leave operators to PyTorch", speed_cost=_NOT_FUSED, torch_executed_ops=operators)


def _tail_in_pytorch(symptoms: Symptoms) -> Iterator[Remedy]:
    """As after NMS, where a few steps alternate between engines and PyTorch."""
    if not symptoms.in_pytorch:
        return
    sizes = sorted(len(part.ops) for part in symptoms.trial.plan.parts if part.engine)
    if len(sizes) > 1 and sizes[-2] < min(_SHORT_TAIL, sizes[-1]):
        yield setting("leave the smallest engines to PyTorch", speed_cost=_NOT_FUSED, min_block_size=sizes[-2] + 1)


def _exact_kernels(symptoms: Symptoms) -> Iterator[Remedy]:
    return (_RULED_OUT_BY[caution.setting] for caution in symptoms.cautions if caution.setting in _RULED_OUT_BY)


def _saveable_module(symptoms: Symptoms) -> Iterator[Remedy]:
    if symptoms.route not in (None, "engine") and symptoms.trial.settings.get("require_full_compilation"):
        yield setting("get a module that can be saved", require_full_compilation=False)


def _lifted_buffers(symptoms: Symptoms) -> Iterator[Remedy]:
    if symptoms.route == "engine" and has(Hook.LIFTED_BUFFERS) and symptoms.trial.partitioner.lowered.buffers:
        yield setting("make inputs of the buffers that change", lift_mutable_buffers=True)


_TABLE: tuple[Callable[[Symptoms], Iterator[Remedy]], ...] = (
    _fused_resizes,
    _kept_masks,
    _truncated_doubles,
    _decomposed_attention,
    _small_engines,
    _other_partitioner,
    _operators_in_float32,
    _operators_in_pytorch,
    _tail_in_pytorch,
    _exact_kernels,
    _saveable_module,
    _lifted_buffers,
)


def _as_written(node: Node) -> str:
    return nodes.written_as(node) or nodes.op_name(node)
