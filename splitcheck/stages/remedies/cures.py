"""The settings that may cure a model that does not compile, or that computes something else."""

from collections.abc import Hashable, Iterable, Iterator

import torch
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.report import WayOut
from splitcheck.stages.remedies import precision
from splitcheck.stages.remedies.remedy import (
    DECOMPOSE_ATTENTION,
    TRUNCATE_DOUBLE,
    Remedy,
    as_keywords,
    setting,
    total_cost,
)
from splitcheck.stages.remedies.search import Search, Trial, Trouble
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.settings import qualified
from splitcheck.toolchain.install.upstream import has

LOWERING, CONVERSION, VALUES = range(3)


def compile_trouble(trial: Trial) -> Trouble | None:
    if trial.refusal:
        return Trouble(LOWERING, frozenset([str(trial.refusal)]))
    if trial.compile_error:
        failing = [failure.op for failure in trial.conversion.failures]
        return Trouble(CONVERSION, frozenset(failing or [trial.compile_error]))
    return None


def value_trouble(trial: Trial) -> Trouble | None:
    if trouble := compile_trouble(trial):
        return trouble
    if trial.verdict.report.stage == "outputs":
        culprits: set[Hashable] = {
            (nodes.op_name(node), nodes.written_at(node).module) for node in trial.verdict.differing
        }
    else:  # an operator that is wrong in one module will be in the next
        culprits = set(map(nodes.op_name, trial.verdict.differing))
    return Trouble(VALUES, frozenset(culprits)) if culprits else None


def cures(trial: Trial) -> Iterator[Remedy]:
    """The remedies to try for the first stage that fails. Those that add no cut come first."""
    if trial.refusal:
        yield from precision.for_operators(trial, [getattr(trial.refusal, "op", None)])
    else:
        yield from _for_conversion(trial) if trial.compile_error else _for_values(trial)


def _for_conversion(trial: Trial) -> Iterator[Remedy]:
    failed = trial.conversion.failed
    if any(nodes.dtype(node) == torch.float64 for node in nodes.walk(trial.partitioner.lowered.module)):
        yield TRUNCATE_DOUBLE
    yield from for_attention(failed)
    yield from precision.for_operators(trial, map(nodes.written_as, failed))
    if failed:
        yield _in_pytorch(failure.op for failure in trial.conversion.failures if failure.node)


def _for_values(trial: Trial) -> Iterator[Remedy]:
    verdict, lowered = trial.verdict, trial.partitioner.lowered
    if verdict.report.stage == "lowering" and lowered.taken_as_causal:
        yield setting("keep attention masks", attn_bias_is_causal="proven" if has(Hook.CAUSAL_PROOF) else False)
    yield from for_attention(verdict.differing)
    if lowered.half and verdict.report.stage == "outputs":  # PyTorch would lose the same digits
        yield from precision.for_losses(trial)
    else:
        yield from precision.for_operators(trial, (nodes.written_as(x) or nodes.op_name(x) for x in verdict.differing))
        yield _in_pytorch(map(nodes.op_name, verdict.differing))


def for_attention(in_trouble: Iterable[Node]) -> Iterator[Remedy]:
    is_attention = ("attention" in (nodes.written_as(node) or nodes.op_name(node)) for node in in_trouble)
    if has(Hook.DECOMPOSE_ATTENTION) and any(is_attention):
        yield DECOMPOSE_ATTENTION


def _in_pytorch(operators: Iterable[str]) -> Remedy:
    return setting("leave operators to PyTorch", torch_executed_ops=sorted(set(map(qualified, operators))))


def conversion_way_out(search: Search, trial: Trial) -> tuple[WayOut, ...]:
    """Settings with which nothing fails, and nothing more is unchecked than before."""
    cured = search.pursue(trial, compile_trouble, cures)
    if cured.compile_error or len(cured.conversion.unchecked) > len(trial.conversion.unchecked):
        return ()
    return (way_out(cured),)


def values_way_out(search: Search, trial: Trial) -> tuple[WayOut, ...]:
    """Settings with which the model was lowered, converted and verified again, and agreed."""
    cured = search.pursue(trial, value_trouble, cures)
    return (way_out(cured),) if not cured.compile_error and cured.verdict.report.verdict == "agrees" else ()


def way_out(trial: Trial) -> WayOut:
    changed = {name: trial.settings[name] for remedy in trial.remedies for name in remedy.settings}
    counts = trial.plan.counts
    return WayOut(as_keywords(changed), total_cost(trial.remedies), counts.engines, counts.torch_segments)
