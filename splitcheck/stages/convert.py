"""Whether each policy's engines convert, and which settings get round a converter that fails."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.export import ExportedProgram

from splitcheck.core.attempts import EngineId, Progress
from splitcheck.core.jobs import Options
from splitcheck.core.policies import Policy
from splitcheck.errors import SplitcheckError, brief
from splitcheck.graph import nodes
from splitcheck.report import Complaint, Conversion, ModelReport, Result, WayOut
from splitcheck.toolchain.blame import require_upstreams
from splitcheck.toolchain.install.settings import as_keyword, excluding
from splitcheck.toolchain.networks.network import Network, bindings_name, why_no_networks
from splitcheck.toolchain.partitioning.lower import lower
from splitcheck.toolchain.partitioning.partition import Partitioner, Scenario
from splitcheck.toolchain.partitioning.ranges import optimum_left_out


def with_conversions(
    report: ModelReport,
    program: ExportedProgram,
    partitioner: Partitioner,
    options: Options,
    crashed: Mapping[EngineId, str],
    progress: Progress,
) -> ModelReport:
    done: dict[Hashable, Conversion] = {}
    results = []
    for policy, result in zip(options.chosen_policies, report.results, strict=True):
        if result.engines and not result.compile_error:
            key = partitioner.engines_key(policy)
            if key not in done:
                found = _convert(partitioner, policy, crashed, progress)
                done[key] = replace(found, ways_out=tuple(_ways_out(found, program, partitioner, policy, options)))
            result = _with_conversion(result, done[key])
        results.append(result)
    return replace(report, results=tuple(results))


def _with_conversion(result: Result, conversion: Conversion) -> Result:
    if not conversion.failures:
        return replace(result, conversion=conversion)
    first, *others = conversion.failures
    error = f"{first.op} does not convert: {first.message}"
    if others:
        error += f"; nor do {len(others)} more" if len(others) > 1 else f"; nor does {others[0].op}"
    return replace(result, conversion=conversion, compile_error=error, compile_error_source=first.source)


def _convert(
    partitioner: Partitioner, policy: Policy, crashed: Mapping[EngineId, str] = {}, progress: Progress | None = None
) -> Conversion:
    if obstacle := why_no_networks():
        return Conversion(None, why_not=obstacle)
    failures: list[Complaint] = []
    unchecked: list[Complaint] = []
    clean: set[Hashable] = set()
    try:
        # An unbounded dimension has its own caution, as the ranges that the user compiles with may be unknown here.
        with optimum_left_out(), partitioner.engines(Scenario(policy)) as engines:
            for number, engine in enumerate(engines, 1):
                name = EngineId(policy.name, number)
                if name in crashed:
                    failures.append(Complaint("", f"engine {number}", crashed[name]))
                elif (fingerprint := engine.fingerprint()) not in clean:
                    if progress:
                        progress(f"converting engine {number} of {len(engines)} under {policy.name}", name)
                    network = Network(engine)
                    failures += network.failures
                    unchecked += network.unchecked
                    if not network.failures and not network.unchecked:
                        clean.add(fingerprint)
    except Exception as error:  # compile() fails here too, on its way to the converters
        require_upstreams(error)
        failures.append(Complaint("", "the partitioned model", brief(error).rstrip(".")))
    if progress:
        progress("trying remedies")
    return Conversion(bindings_name(), tuple(failures), tuple(unchecked))


def _ways_out(
    found: Conversion, program: ExportedProgram, partitioner: Partitioner, policy: Policy, options: Options
) -> Iterator[WayOut]:
    """The first candidate with which nothing fails, once the model is lowered, partitioned and converted again."""
    for name, value, cost in _candidates(found, partitioner, options):
        try:
            trial = Partitioner(lower(program, options.settings | {name: value}), partitioner.ranges)
            plan = trial.plan(Scenario(policy))
            works = not plan.compile_error and not _convert(trial, policy).failures
        except SplitcheckError:
            continue
        if works:
            yield WayOut(as_keyword(name, value), cost, plan.counts.engines, plan.counts.torch_segments)
            return  # leaving float64 operators to PyTorch would hand float64 to the engines around them


def _candidates(found: Conversion, partitioner: Partitioner, options: Options) -> Iterator[tuple[str, Any, str]]:
    if not found.failures or not all(each.node for each in found.failures):
        return
    has_doubles = any(nodes.dtype(node) == torch.float64 for node in nodes.walk(partitioner.lowered.module))
    if has_doubles and not partitioner.lowered.settings.truncate_double:
        yield "truncate_double", True, "about 7 digits remain of 16"
    yield "torch_executed_ops", excluding(options.settings, (each.op for each in found.failures)), "none"
