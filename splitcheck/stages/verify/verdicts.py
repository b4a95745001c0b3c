"""From the runs of a model to one verdict."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from torch.fx import Node

from splitcheck.core.jobs import Job
from splitcheck.graph import nodes
from splitcheck.graph.archive import packages
from splitcheck.graph.archive.load import Model
from splitcheck.graph.execution.on_host import CannotRun
from splitcheck.report import Output, Verification
from splitcheck.stages.verify.findings import Findings, Mismatch
from splitcheck.stages.verify.judging import Judgement
from splitcheck.stages.verify.runs import Run, Runs
from splitcheck.toolchain.networks.network import why_no_networks
from splitcheck.toolchain.partitioning.partition import Partitioner, Scenario

Stage = Literal["lowering", "engine", "outputs"]
_ALL_MASKED = ". Where every key is masked for a query, as under left padding, PyTorch gives zeros and this gives NaN"


@dataclass(frozen=True)
class Verdict:
    report: Verification
    differing: dict[Node, Mismatch] = field(default_factory=dict)
    """The nodes that differ in the first stage that has any, of the program or of an engine."""
    judgements: tuple[Judgement, ...] = ()


class Verifier:
    """Verifies one lowered model under any policy. It checks the lowering at once, as no policy changes that."""

    def __init__(self, model: Model, partitioner: Partitioner, job: Job) -> None:
        self._partitioner, self._limit = partitioner, job.max_relative_error
        self._general = Findings({node: Mismatch(how) for node, how in partitioner.lowered.narrowed.items()})
        self._runs: list[Run] = []
        try:
            runs = Runs(model, partitioner.lowered, job)
        except CannotRun as error:
            self._general.unchecked[error.node] = _why_not_run(error, model)
        else:
            self._runs, self._general.notes, self._general.unchecked = runs.all, runs.notes, runs.unvisited()

    def verify(self, scenario: Scenario, compile_error: str | None) -> Verdict:
        obstacle = "compile() raises, so there is no compiled model" if compile_error else self._obstacle(scenario)
        judgements = () if obstacle else self._judgements(scenario)
        findings, outputs = list(self._findings(judgements)), _worst_outputs(judgements)
        for stage, where, found in findings:
            if found.differing:
                return Verdict(replace(_differs(stage, where, found), outputs=outputs), found.differing, judgements)
        if self._partitioner.plan(scenario).counts.engines and self._partitioner.lowered.picks_precision:
            obstacle = obstacle or "with enabled_precisions, TensorRT picks the layers that run in a lower precision"
            outputs = ()
        if report := _unchecked(findings, obstacle or _why_no_proof(judgements)):
            return Verdict(replace(report, outputs=outputs), judgements=judgements)
        notes = (*self._general.notes, *(judgements[0].notes() if judgements else ()))
        max_error = max(found.max_error for *_, found in findings)
        return Verdict(Verification("agrees", max_error=max_error, notes=notes, outputs=outputs), judgements=judgements)

    def survey(self, scenario: Scenario) -> Findings:
        """Every operator that is lowered or converted wrongly, or is unchecked. A verdict stops at the first."""
        every = Findings()
        for stage, _, found in self._findings(() if self._obstacle(scenario) else self._judgements(scenario)):
            if stage != "outputs":
                every.differing |= found.differing
                every.unchecked |= found.unchecked
        return every

    def _obstacle(self, scenario: Scenario) -> str | None:
        return why_no_networks() if self._partitioner.plan(scenario).counts.engines else None

    def _judgements(self, scenario: Scenario) -> tuple[Judgement, ...]:
        return tuple(Judgement(run.reference, self._partitioner, scenario, self._limit) for run in self._runs)

    def _findings(self, judgements: tuple[Judgement, ...]) -> Iterator[tuple[Stage, str, Findings]]:
        """The earlier stages first, since they name the cause of what the later ones find."""
        yield "lowering", "", self._general
        yield from (("lowering", run.where, run.lowering) for run in self._runs)
        judged = list(zip(self._runs, judgements, strict=False))
        yield from (("engine", run.where, judgement.engines) for run, judgement in judged)
        for run, judgement in judged:
            if not run.lowering.unchecked:  # then random numbers or unfilled memory make the outputs differ
                yield "outputs", run.where, judgement.outputs


def _differs(stage: Stage, where: str, found: Findings) -> Verification:
    node, how = next(iter(found.differing.items()))
    message = f"{where}, {how.message}" if where else how.message
    if nodes.is_attention(node) and set(how.actual) == {"nan"} and not any(map(float, how.expected)):
        message += _ALL_MASKED
    op, source, module = nodes.op_name(node), nodes.source(node), nodes.written_at(node)[1]
    return Verification("differs", stage, op, source, how.max_error, message, how.expected, how.actual, module=module)


def _unchecked(findings: list[tuple[Stage, str, Findings]], obstacle: str | None) -> Verification | None:
    stages = {
        nodes.complaint(node, why): stage for stage, _, found in findings for node, why in found.unchecked.items()
    }
    for first, stage in stages.items():
        return Verification("unchecked", stage, first.op, first.source, None, first.message, unchecked=tuple(stages))
    return Verification("unchecked", "engine", message=obstacle) if obstacle else None


def _why_no_proof(judgements: tuple[Judgement, ...]) -> str | None:
    proven = {x.output.name for judgement in judgements for x in judgement.compared if not x.is_all_nan}
    for compared in judgements[0].compared if judgements else ():
        if compared.output.name not in proven:
            return f"{compared.output.name} is all NaN in the original too. Give other inputs, with --inputs"
    return None


def _worst_outputs(judgements: tuple[Judgement, ...]) -> tuple[Output, ...]:
    """Each output as it is in the run where it is worst."""
    rows: dict[str, list[Output]] = {}
    for compared in (compared for judgement in judgements for compared in judgement.compared):
        rows.setdefault(compared.output.name, []).append(compared.output)
    return tuple(
        max(runs, key=lambda row: (row.relative_error is None, row.relative_error or 0)) for runs in rows.values()
    )


def _why_not_run(error: CannotRun, model: Model) -> str:
    if (op := nodes.op_name(error.node)) in model.stand_in_ops:
        return f"it is not registered here, so the model cannot run. {packages.source_of(op).rstrip('.')}"
    return f"the model stops there on the CPU ({error}). If the inputs are at fault, give others with --inputs"
