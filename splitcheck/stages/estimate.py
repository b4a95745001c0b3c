"""Estimating a partition's latency from its shapes: a kernel is bound by its arithmetic or by its memory traffic."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch.fx import Node

from splitcheck.core.gpus import GPUS, Gpu, Span
from splitcheck.graph import nodes
from splitcheck.graph.cost import Cost
from splitcheck.graph.dimensions import dynamic_dimensions
from splitcheck.graph.execution.inputs import chosen_sizes
from splitcheck.graph.kernels import Kernel, eager_kernels, engine_kernels, is_quantizer, waits_for_the_gpu
from splitcheck.graph.operator_kinds import is_move, is_product
from splitcheck.report import Estimate
from splitcheck.stages.remedies.search import Trial
from splitcheck.toolchain.partitioning.lower import Lowered

SHARE_OF_PEAK = 0.5
SHARE_OF_BANDWIDTH = 0.7
KERNEL_MS = 0.0085
"""These three are fitted to published latencies, with which benchmarks/latency.py compares."""
CALL_MS = 0.1
"""The host's time for a call of the first engine. That for a further one is among the cuts."""
EAGER_OPERATOR_MS = 0.012
"""The host's time for one operator in PyTorch, for which 5 to 25 µs is published."""


def estimate(trial: Trial) -> Estimate | None:
    """None where no GPU was named, or there is no partition."""
    job = trial.search.job
    if job.gpu is None or trial.refusal:
        return None
    lowered = trial.partitioner.lowered
    symbols = chosen_sizes(trial.search.model, job)
    operators = list(filter(nodes.is_operator, nodes.walk(lowered.module)))
    waits = list(filter(waits_for_the_gpu, operators))
    is_weakly_half = lowered.picks_precision and lowered.precision != "float32"
    clock = _Clock(lowered, GPUS[job.gpu], Cost(symbols), set(waits), is_weakly_half)
    cuts = trial.plan.counts.cuts
    engines = [part.ops for part in trial.plan.parts if part.engine]
    cheapest_cut, dearest_cut = GPUS[job.gpu].cut_ms
    return Estimate(
        job.gpu,
        engines_ms=clock.engines_ms(engines),
        pytorch_ms=_half_to_double(clock.ms(trial.plan.ops(engine=False), in_engine=False)),
        cuts_ms=(_rounded(cuts * cheapest_cut), _rounded(cuts * dearest_cut)),
        fused_ms=clock.engines_ms([lowered.module.graph.nodes]),
        half_ms=replace(clock, narrows=True).engines_ms(engines),
        waits=tuple(nodes.complaint(node, "waits for the GPU") for node in waits),
        sizes={
            name: dimension.size_for(symbols.get(dimension.symbol, dimension.symbol_at(dimension.exported)))
            for name, dimension in dynamic_dimensions(trial.search.model.program).items()
        },
        quantized=any(map(is_quantizer, operators)),
    )


def _half_to_double(ms: float) -> Span:
    low = _rounded(ms / 2)
    return low, 4 * low


def _rounded(ms: float) -> float:
    return float(f"{ms:.4g}")


@dataclass(frozen=True)
class _Clock:
    lowered: Lowered
    gpu: Gpu
    cost: Cost
    left_out: set[Node]
    narrows: bool
    """Engines run in half precision what the graph has in float32, as weakly typed ones may."""

    def engines_ms(self, engines: Sequence[Iterable[Node]]) -> Span:
        return _half_to_double(CALL_MS + sum(self.ms(ops, in_engine=True) for ops in engines) if engines else 0)

    def ms(self, ops: Iterable[Node], in_engine: bool) -> float:
        """A step with branches takes as long as the longest of them."""
        operators = list(filter(nodes.is_operator, ops))
        counted = [node for node in operators if node not in self.left_out]
        if in_engine:
            total = sum(self._kernel_ms(kernel, in_engine) + KERNEL_MS for kernel in engine_kernels(counted))
        else:
            total = sum(self._kernel_ms(kernel, in_engine) + EAGER_OPERATOR_MS for kernel in eager_kernels(counted))
        for node in operators:
            total += max((self.ms(branch.graph.nodes, in_engine) for branch in nodes.branches(node)), default=0)
        return total

    def _kernel_ms(self, kernel: Kernel, in_engine: bool) -> float:
        at_peak = sum(self.cost.operations(node) / self._rate(node, in_engine) for node in kernel.steps) / 1e12
        traffic = self._traffic(kernel, widest_float=2 if in_engine and self.narrows else 8)
        at_bandwidth = traffic / self.gpu.gigabytes_a_second / 1e9
        return max(at_peak / SHARE_OF_PEAK, at_bandwidth / SHARE_OF_BANDWIDTH) * 1e3

    def _rate(self, node: Node, in_engine: bool) -> float:
        """A data sheet counts each term of a product as two operations: a multiplication and an addition."""
        gpu = self.gpu
        if not is_product(node):
            return gpu.float32
        dtype = nodes.results(node)[0].dtype
        if dtype == torch.float16 or (dtype == torch.bfloat16 and gpu.tf32) or (in_engine and self.narrows):
            return gpu.float16 / 2
        if in_engine:
            takes_tf32 = not getattr(self.lowered.settings, "disable_tf32", False)
        else:
            takes_tf32 = "conv" in nodes.op_name(node)  # PyTorch's default
        return (gpu.tf32 if gpu.tf32 and takes_tf32 else gpu.float32) / 2

    def _traffic(self, kernel: Kernel, widest_float: int) -> int:
        size = partial(self.cost.bytes, widest_float=widest_float)
        reads = [min(size(view), size(memory)) for view, memory in kernel.reads.items()]
        first = kernel.steps[0]
        if reads and (is_move(first) or nodes.packet(first) is nodes.aten.embedding):  # it reads only what it picks
            reads[0] = min(reads[0], size(first))
        return sum(reads) + size(kernel.steps[-1])
