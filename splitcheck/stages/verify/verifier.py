"""Judging the compiled model on every case, and coming to one verdict."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from torch.fx import Node

from splitcheck.core.attempts import Progress, no_progress
from splitcheck.graph import dimensions, nodes, packages, quantisers
from splitcheck.graph.execution.cpu_kernels import CannotRun
from splitcheck.graph.execution.difference import dense_tensors
from splitcheck.graph.execution.hidden_values import LARGEST_HALF
from splitcheck.graph.guards import broken_guard
from splitcheck.report import Status, Verification
from splitcheck.stages.verify.cases import Case, Cases, Promise, branches_in
from splitcheck.stages.verify.deciding.findings import Findings, Mismatch
from splitcheck.stages.verify.deciding.verdict import CaseResult, operators_of, verdict
from splitcheck.stages.verify.explaining import Loss, absolute_limits, fault_of_the_file, losses, with_culprit
from splitcheck.stages.verify.gpu_cautions import GpuCaution, emulated_cautions
from splitcheck.stages.verify.judging import Judgement, judge
from splitcheck.stages.verify.runners.lowering import check_lowering
from splitcheck.stages.verify.runners.original import Original, OriginalRun
from splitcheck.stages.verify.runners.run import InPyTorch, Run
from splitcheck.stages.verify.runners.simulated import SimulatedModel
from splitcheck.stages.verify.saving import OutputFolder
from splitcheck.stages.verify.subject import Subject
from splitcheck.stages.verify.traces import place_of
from splitcheck.toolchain.networks.network import why_no_networks
from splitcheck.toolchain.partitioning.partition import Partitioner, Scenario

_NO_WEIGHTS = "the file has no weights, as after an export with fake or meta tensors. Export it with the real ones"
_UNVISITED = "no run took one of its branches. Give inputs that do, with --inputs"


@dataclass(frozen=True)
class Depth:
    """How much of the work is done. The default is all of it."""

    stops_at_a_failure: bool = False
    folder: OutputFolder | None = None
    progress: Progress = no_progress


@dataclass(frozen=True)
class Verdict:
    report: Verification
    operators: Findings = field(default_factory=Findings)
    """Every operator that is lowered or converted wrongly, or is unchecked."""
    differing: dict[Node, Mismatch] = field(default_factory=dict)
    """The nodes that differ in the first stage that has any: of the program, of an engine, or of the original."""
    losses: tuple[Loss, ...] = ()
    failing_case: Case | None = None
    cautions: tuple[GpuCaution, ...] = ()


def verify(
    subject: Subject, partitioner: Partitioner, scenario: Scenario, compile_error: str | None, depth: Depth
) -> Verdict:
    if subject.model.lacks_weights:
        return Verdict(Verification("unchecked", message=_NO_WEIGHTS))
    has_engines = partitioner.plan(scenario).counts.engines
    obstacle = why_no_networks() if has_engines else None
    if compile_error:
        obstacle = "compile() raises, so there is no compiled model"
    model = None if obstacle else SimulatedModel(subject, partitioner, scenario)
    if model and has_engines and subject.lowered.picks_precision:
        obstacle = "with enabled_precisions, TensorRT picks the layers that run in a lower precision"
    return _Verifier(subject, model, obstacle, depth).verdict()


class _Verifier:
    """With no `model`, the lowering alone is checked. With an `obstacle`, no case passes."""

    def __init__(self, subject: Subject, model: SimulatedModel | None, obstacle: str | None, depth: Depth) -> None:
        self._subject = subject
        self._program = subject.model.program
        self._original = Original(subject.model, subject.job, subject.half_steps)
        self._cases = Cases(subject.model, subject.job, subject.lowered.call.ranges, depth.progress)
        self._model = model
        self._obstacle = obstacle
        self._depth = depth
        self._notes: list[str] = []
        self._file_errors: dict[tuple[str | None, str], float | None] = {}
        self._risks: dict[str, str] = {}
        self._float16_peaks: dict[float, Node] = {}

    def verdict(self) -> Verdict:
        """Only the worst case is kept whole."""
        results: list[CaseResult] = []
        worst: Judgement | None = None
        sizes = []
        untaken = branches_in(self._subject.model, nodes.walk)
        for judgement in itertools.chain.from_iterable(map(self._judgements, self._cases.promised())):
            result = judgement.result
            results.append(result)
            if worst is None or result.severity > worst.result.severity:
                worst = judgement
            if judgement.call and result.is_proof and not judgement.call.lacks_its_reference:
                sizes.append(dimensions.symbols_of(judgement.call.case.inputs, self._program))
                untaken = [branch for branch in untaken if branch.end not in judgement.call.visited]
            if result.status == Status.FAILED and self._depth.stops_at_a_failure:
                break
        narrowed = {node: Mismatch(how) for node, how in self._subject.lowered.narrowed.items()}
        whole = Findings(narrowed, {branch.cond: _UNVISITED for branch in untaken})
        report = verdict(results, whole, self._original.outputs.always_empty)
        covered = tuple(self._cases.plan.covered(sizes, report.verdict == "agrees"))
        has_no_float_weights = not all(map(quantisers.is_modelopts, quantisers.quantised_steps(self._program)))
        is_cost_unchecked = has_no_float_weights and not self._subject.job.reference
        report = replace(report, sizes=covered, is_cost_unchecked=is_cost_unchecked)
        if reference := self._original.reference:
            outputs = (replace(row, file_error=self._file_errors.get((row.case, row.name))) for row in report.outputs)
            report = replace(report, reference=reference.name, outputs=tuple(outputs))
        found = Verdict(report, operators_of([CaseResult("", lowering=Findings(narrowed)), *results]))
        if narrowed:
            return replace(found, report=with_culprit(report, narrowed), differing=narrowed)
        if worst is None or worst.call is None or report.verdict == "unchecked":
            return found
        if report.verdict == "differs":
            return self._with_culprit(found, results, worst, worst.call.case)
        return self._with_cautions(found, worst.call.case)

    def _judgements(self, promise: Promise) -> Iterator[Judgement]:
        try:
            first = promise.kept(self._run_original)
        except CannotRun as error:
            stopped = Findings(unchecked={error.node: self._why_not_run(promise.name, error)})
            yield Judgement(CaseResult(promise.name, lowering=stopped))
            return
        if promise.if_refused and (first is None or first.case.name != promise.name):
            self._notes.append(promise.if_refused)
        if first is None:
            return
        lowering = check_lowering(self._subject, first)
        if self._model is None or lowering.unchecked:  # unfilled memory or other random numbers spoil any outputs
            engine = Run(self._model, first).operators if self._model else Findings()
            yield Judgement(CaseResult(first.case.name, (), lowering, engine, self._obstacle), first)
            return
        if self._original.reference:
            self._measure_the_file(first)
        for judgement in judge(self._model, first):
            self._take_in(judgement)
            yield replace(judgement, result=replace(judgement.result, lowering=lowering, obstacle=self._obstacle))

    def _run_original(self, case: Case) -> OriginalRun | None:
        """None where we have made up inputs that give only NaN, or for which TensorRT promises no result."""
        run = self._original.run(case)
        gives_only_nan = any(value.numel() and value.isnan().all() for value in dense_tensors(run.expected.outputs))
        if case.is_made_up and (gives_only_nan or (self._model and run.undefined_results(self._model.in_engines))):
            return None
        return run

    def _measure_the_file(self, first: OriginalRun) -> None:
        for judgement in judge(InPyTorch(self._subject.program, self._subject.origins), first):
            for comparison in judgement.result.comparisons:
                self._file_errors[judgement.result.name, comparison.output.name] = comparison.output.relative_error

    def _take_in(self, judgement: Judgement) -> None:
        run = judgement.run
        assert run
        self._risks |= run.risks
        self._float16_peaks = run.float16_peaks | self._float16_peaks
        if self._depth.folder and run.outcome:
            self._depth.folder.save(judgement.result.name, run.of, run.outcome)

    def _why_not_run(self, case: str, error: CannotRun) -> str:
        if (op := nodes.op_name(error.node)) in self._subject.model.stand_in_ops:
            return f"it is not registered here, so the model cannot run. {packages.source_of(op).rstrip('.')}"
        advice = "If the inputs are at fault, give others with --inputs"
        return f"with {case}, the model stops there on the CPU ({error}). {advice}"

    def _with_culprit(self, found: Verdict, results: list[CaseResult], worst: Judgement, case: Case) -> Verdict:
        name = worst.result.name if results[1:] else None
        if found.report.stage == "outputs":
            found = replace(found, report=replace(found.report, absolute_limits=tuple(absolute_limits(results))))
            if fault := fault_of_the_file(self._original, case, name):
                return replace(found, report=replace(found.report, stage="file", message=fault), failing_case=case)
        lost = tuple(losses(worst))
        differing = Findings()
        for result in (worst.result, *results):
            differing.add(result.lowering if found.report.stage == "lowering" else result.engine)
        for loss in lost if found.report.stage == "outputs" else ():
            differing.add(Findings({loss.node: Mismatch(loss.how)}))
        guard = broken_guard(self._subject.model.guards, dimensions.sizes_of(case.inputs, self._program))
        report = with_culprit(found.report, differing.differing, name, guard)
        return replace(found, report=report, differing=differing.differing, losses=lost, failing_case=case)

    def _with_cautions(self, found: Verdict, worst: Case) -> Verdict:
        assert self._model
        risks = dict(emulated_cautions(self._model, self._original, worst)) | self._risks
        cautions = tuple(GpuCaution(*risk) for risk in risks.items())
        notes = [*found.report.notes, *dict.fromkeys(self._notes)]
        if value := max(self._float16_peaks, default=0):
            where = f"{place_of(self._float16_peaks[value])}: {value / LARGEST_HALF:.1%} of the limit, 65504"
            notes.append(f"The largest float16 value is {value:,.5g}, at {where}.")
        return replace(found, report=replace(found.report, notes=(*notes, *map(str, cautions))), cautions=cautions)
