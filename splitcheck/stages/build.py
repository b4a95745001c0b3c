"""Building every engine of every policy, and an identical engine only once."""

import gc
from collections.abc import Hashable, Mapping
from contextlib import ExitStack
from dataclasses import replace

from splitcheck.core.attempts import EngineId, Progress
from splitcheck.core.jobs import Options
from splitcheck.core.policies import Policy
from splitcheck.errors import brief
from splitcheck.graph import nodes, policy_rules
from splitcheck.report import Build, ModelReport, Result
from splitcheck.toolchain.blame import require_upstreams
from splitcheck.toolchain.engine import Engine
from splitcheck.toolchain.networks.builder import Builder
from splitcheck.toolchain.partitioning.partition import Partitioner, Scenario


def with_builds(
    report: ModelReport, partitioner: Partitioner, options: Options, crashed: Mapping[EngineId, str], progress: Progress
) -> ModelReport:
    builder = Builder(options.compute_capability, options.settings)
    built: dict[Hashable, Build] = {}

    def build(engine: Engine, policy: Policy, number: int, total: int) -> Build:
        has_stock_weights = policy.antialias is None and policy_rules.has_resize(nodes.walk(engine.source))
        key = (engine.fingerprint(), has_stock_weights)
        name = EngineId(policy.name, number)
        if key in built:
            return replace(built[key], reused=True)
        if name in crashed:
            built[key] = Build(False, error=crashed[name], builder=builder.name)
        else:
            progress(f"building engine {number} of {total} under {policy.name}", name)
            built[key] = builder.build(engine)
            gc.collect()  # the network holds copies of the weights, in reference cycles
            progress("partitioning")
        return built[key]

    def builds(policy: Policy, result: Result) -> list[Build]:
        scenario = Scenario(policy, {"require_full_compilation": False} if result.compile_error else {})
        with ExitStack() as stack:
            try:
                engines = stack.enter_context(partitioner.engines(scenario, real_ranges=True))
            except Exception as error:  # compile() fails here too, before it reaches the builder
                require_upstreams(error)
                return [Build(False, error=brief(error), builder=builder.name)] * result.engines
            return [build(engine, policy, number, len(engines)) for number, engine in enumerate(engines, 1)]

    results = (
        replace(result, builds=tuple(builds(policy, result)))
        for policy, result in zip(options.chosen_policies, report.results, strict=True)
    )
    return replace(report, results=tuple(results), notes=(*report.notes, *builder.notes))
