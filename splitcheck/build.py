"""Building every engine of every policy, and an identical engine only once."""

import gc
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from splitcheck import nodes
from splitcheck.errors import brief
from splitcheck.jobs import BuildOptions, Progress
from splitcheck.policies import Policy
from splitcheck.report import Build, ModelReport, Result
from splitcheck.toolchain.builder import Builder
from splitcheck.toolchain.partition import Partitioner, Scenario
from splitcheck.toolchain.patches import resize_rule
from splitcheck.toolchain.patches.capture import Engine


def with_builds(
    report: ModelReport,
    partitioner: Partitioner,
    policies: tuple[Policy, ...],
    options: BuildOptions,
    progress: Progress,
) -> ModelReport:
    builder = Builder(options.compute_capability)
    built: dict[Any, Build] = {}

    def build(engine: Engine, policy: Policy, stage: str) -> Build:
        if (key := _identity(engine, policy)) in built:
            return replace(built[key], reused=True)
        if stage in options.crashed:
            built[key] = Build(False, error=options.crashed[stage], builder=builder.name)
        else:
            progress(stage, building=True)
            built[key] = builder.build(engine)
            gc.collect()  # the network holds copies of the weights, in reference cycles
            progress("partitioning")
        return built[key]

    def builds(policy: Policy, result: Result) -> list[Build]:
        scenario = Scenario(policy, {"require_full_compilation": False} if result.compile_error else {})
        with ExitStack() as stack:
            try:
                engines = stack.enter_context(partitioner.engines(scenario))
            except Exception as error:  # compile() fails here too, before it reaches the builder
                return [Build(False, error=brief(error), builder=builder.name)] * result.engines
            return [
                build(engine, policy, f"building engine {number} of {len(engines)} under {policy.name}")
                for number, engine in enumerate(engines, 1)
            ]

    results = (
        replace(result, builds=tuple(builds(policy, result)))
        for policy, result in zip(policies, report.results, strict=True)
    )
    return replace(report, results=tuple(results), notes=(*report.notes, *builder.notes))


def _identity(engine: Engine, policy: Policy) -> tuple[Any, ...]:
    """Equal for engines with the same operators, shapes and weights, whatever their nodes are called."""
    number = {node: index for index, node in enumerate(engine.nodes)}

    def describe(node: Node) -> tuple[Any, ...]:
        shapes = [(each.dtype, each.shape) for each in nodes.tensors(node)]
        if node.op == "get_attr":
            held = nodes.attribute(engine.source, node)
            return ((held.data_ptr(), held.stride()) if isinstance(held, torch.Tensor) else id(held), *shapes)
        target = node.op if node.op == "placeholder" else node.target
        return (target, repr(map_arg((node.args, node.kwargs), lambda each: f"%{number[each]}")), *shapes)

    resizes = any(node.target in resize_rule.TARGETS for node in nodes.walk(engine.source))
    return (resizes and policy.antialias is None, *map(describe, engine.nodes))  # stock has other resize weights
