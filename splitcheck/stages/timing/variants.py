"""Compiling each distinct partition once, checking it against eager PyTorch, and timing them all together."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from splitcheck.core.attempts import Progress
from splitcheck.core.jobs import Options
from splitcheck.core.policies import STOCK, Policy
from splitcheck.errors import SplitcheckError, brief
from splitcheck.graph import policy_rules
from splitcheck.graph.execution.bench import Bench, Variant
from splitcheck.graph.execution.difference import difference
from splitcheck.report import ModelReport, Timing
from splitcheck.stages.timing.statistics import interleaved, speedup
from splitcheck.toolchain.partitioning.partition import Partitioner, Scenario

EAGER = None


@torch.no_grad()
def with_timings(
    report: ModelReport, partitioner: Partitioner, options: Options, bench: Bench, progress: Progress
) -> ModelReport:
    policies = options.chosen_policies
    plans = {policy: partitioner.plan(Scenario(policy)) for policy in (STOCK, *policies)}
    first: dict[Any, Policy] = {}
    timed_as = {}
    for policy, plan in plans.items():
        if not plan.compile_error:
            has_stock_weights = policy == STOCK and policy_rules.has_resize(plan.ops(engine=True))
            timed_as[policy] = first.setdefault((plan.parts, has_stock_weights), policy)
    split = max(first.values(), key=lambda policy: len(plans[policy].ops(engine=False)), default=STOCK)

    variants = {}
    outputs = {}
    notes = []
    for name in (EAGER, *first.values()):
        progress(f"compiling under {name.name}" if name else "moving the model to the GPU")
        variants[name], outputs[name] = _prepared(bench, name)
        if name and (refusal := _graphs_refusal(variants[name])):
            notes.append(f"{name.name} was timed without CUDA graphs, which fail on it: {refusal}")
            variants[name] = _without_graphs(variants[name])
    progress("timing")
    samples = interleaved(variants, bench.clock, options.rounds, options.warmup)

    def timing(name: Policy | None) -> Timing:
        p10, median, p90 = map(float, np.percentile(samples[name], [10, 50, 90]))
        with variants[name].ready() as call:
            call()
            peak = bench.peak_bytes(call)
        variant = variants[name]
        measured = Timing(
            bench.device,
            median,
            p10,
            p90,
            peak,
            variant.activation_bytes,
            cuda_graphs=variant.without_graphs is not None,
            tensorrt=variant.tensorrt,
            runtime=variant.runtime,
        )
        if name is EAGER:
            return measured
        speedups = [speedup("eager", samples[EAGER], samples[name])]
        if plans[name].parts != plans[split].parts:
            speedups.insert(0, speedup(split.name, samples[split], samples[name]))
        return replace(measured, speedups=tuple(speedups), against_eager=difference(outputs[EAGER], outputs[name]))

    timings = {name: timing(name) for name in variants}
    results = (
        replace(result, timing=timings[timed_as[policy]]) if policy in timed_as else result
        for policy, result in zip(policies, report.results, strict=True)
    )
    return replace(report, results=tuple(results), eager=timings[EAGER], notes=(*report.notes, *notes))


def _prepared(bench: Bench, policy: Policy | None) -> tuple[Variant, Any]:
    """The variant, and the outputs of its first call. CUDA graphs warm up on random inputs, which changes buffers."""
    try:
        variant = bench.prepare(policy)
        with _without_graphs(variant).ready() as call, nullcontext() if policy else _without_tf32():
            return variant, tree_map_only(torch.Tensor, torch.clone, call())
    except SplitcheckError:
        raise
    except Exception as error:
        if policy:
            where = f"compile and run under {policy.name}"
        else:
            where = "run in eager PyTorch"
        raise SplitcheckError(
            f"The model does not {where}: {brief(error)}. `splitcheck build` names an engine that fails."
        ) from error


@contextmanager
def _without_tf32() -> Iterator[None]:
    """For the reference values. By default, cuDNN rounds the factors of a float32 convolution to TF32."""
    backends: Any = torch.backends
    settings = [backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul]
    before = [setting.fp32_precision for setting in settings]
    try:
        for setting in settings:
            setting.fp32_precision = "ieee"
        yield
    finally:
        for setting, precision in zip(settings, before, strict=True):
            setting.fp32_precision = precision


def _without_graphs(variant: Variant) -> Variant:
    if (plain := variant.without_graphs) is None:
        return variant
    return replace(variant, ready=lambda: nullcontext(plain), without_graphs=None)


def _graphs_refusal(variant: Variant) -> str | None:
    """Why CUDA graphs fail on a variant that runs without them, such as an output whose size depends on the data."""
    if variant.without_graphs is None:
        return None
    try:
        with variant.ready() as call:
            call()
    except Exception as error:
        return brief(error)
    return None
