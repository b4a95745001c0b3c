"""Running every case, and coming to one verdict."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from splitcheck.core.attempts import Progress, no_progress
from splitcheck.core.jobs import Job
from splitcheck.graph import nodes, packages
from splitcheck.graph.execution.on_host import CannotRun
from splitcheck.report import Status, Verification
from splitcheck.stages.verify.cases import Case, Schedule, Unsuitable
from splitcheck.stages.verify.findings import Findings, Mismatch
from splitcheck.stages.verify.gpu_cautions import emulated_cautions, overflow_cautions
from splitcheck.stages.verify.judging import Judgement, judge_calls, undefined_results
from splitcheck.stages.verify.lowering import check_lowering
from splitcheck.stages.verify.memory import require_memory
from splitcheck.stages.verify.operators import check_operators
from splitcheck.stages.verify.original import OriginalRun, run_original
from splitcheck.stages.verify.outputs import Outputs
from splitcheck.stages.verify.saving import OutputFolder
from splitcheck.stages.verify.simulated import RunOptions, SimulatedModel
from splitcheck.stages.verify.subject import Subject
from splitcheck.stages.verify.tally import Tally, Verdict
from splitcheck.toolchain.call.ranges import Ranges
from splitcheck.toolchain.networks.network import why_no_networks
from splitcheck.toolchain.partitioning.partition import Partitioner, Scenario

_NO_WEIGHTS = "the file has no weights, as after an export with fake or meta tensors. Export it with the real ones"
_UNVISITED = "no run took one of its branches. Give inputs that do, with --inputs"


@dataclass(frozen=True)
class Depth:
    """How much of the work is done. The default is all of it."""

    stops_at_a_failure: bool = False
    first: Case | None = None
    """A case that another trial failed, and so the likeliest to fail again."""
    with_quiet_input: bool = False
    folder: OutputFolder | None = None
    progress: Progress = no_progress


class Verifier:
    """Verifies one lowered model under any policy."""

    def __init__(self, subject: Subject, partitioner: Partitioner, job: Job, ranges: Ranges) -> None:
        self.subject = subject
        self.partitioner = partitioner
        self.job = job
        self.ranges = ranges
        self.outputs = Outputs(subject, job.max_relative_error)
        self._lowering: dict[str, Findings] = {}

    def verify(self, scenario: Scenario, compile_error: str | None, depth: Depth) -> Verdict:
        if self.subject.model.lacks_weights:
            return Verdict(Verification("unchecked", message=_NO_WEIGHTS))
        has_engines = bool(self.partitioner.plan(scenario).counts.engines)
        obstacle = why_no_networks() if has_engines else None
        if compile_error:
            obstacle = "compile() raises, so there is no compiled model"
        model = None
        if not obstacle:
            model = SimulatedModel(self.subject, self.partitioner, scenario)
        tally = _Session(self, model, depth).run()
        tally.obstacle = obstacle
        if has_engines and self.subject.lowered.picks_precision and not tally.has_failed:
            tally.obstacle = (
                obstacle or "with enabled_precisions, TensorRT picks the layers that run in a lower precision"
            )
            verdict = tally.verdict()
            return replace(verdict, report=replace(verdict.report, outputs=(), cases=()))
        return tally.verdict()

    def lowering_findings(self, case: Case) -> Findings:
        """No policy changes these."""
        if case.name not in self._lowering:
            self._lowering[case.name] = check_lowering(self.subject, case)
        return self._lowering[case.name]


class _Session:
    """One pass over the cases. With no `model`, the lowering alone is checked."""

    def __init__(self, verifier: Verifier, model: SimulatedModel | None, depth: Depth) -> None:
        self._verifier = verifier
        self._subject = verifier.subject
        self._outputs = verifier.outputs
        self._model = model
        self._depth = depth
        self._tally = Tally()
        self._with_operators_checked: set[str] = set()
        self._first: OriginalRun | None = None

    def run(self) -> Tally:
        tally = self._tally
        narrowed = self._subject.lowered.narrowed
        tally.add_findings("lowering", Findings({node: Mismatch(how) for node, how in narrowed.items()}))
        verifier = self._verifier
        schedule = Schedule(
            self._subject.model, verifier.job, verifier.ranges, self._run_original, self._depth.progress
        )
        for original in self._runs(schedule):
            self._examine(original)
            if tally.has_failed and self._depth.stops_at_a_failure:
                break
        for case, error in schedule.stopped:
            tally.add_findings("lowering", Findings(unchecked={error.node: self._why_not_run(case, error)}), case)
        if not schedule.stopped:
            tally.add_findings("lowering", Findings(unchecked=dict.fromkeys(schedule.unvisited, _UNVISITED)))
        tally.notes += schedule.notes
        tally.sizes = schedule.sizes
        self._explain_or_caution()
        return tally

    def _runs(self, schedule: Schedule[OriginalRun]) -> Iterator[OriginalRun]:
        if (case := self._depth.first) and self._model:
            original = run_original(self._subject, case)
            if any(judgement.status == Status.FAILED for judgement in self._calls(self._model, original)):
                yield original
        yield from schedule.runs(self._depth.with_quiet_input)

    def _run_original(self, case: Case) -> OriginalRun:
        if not case.is_optional or not self._first:
            require_memory(self._subject.model.program, case.inputs)
        original = run_original(self._subject, case)
        if case.is_optional and self._model and undefined_results(self._model, self._outputs, original):
            raise Unsuitable
        self._first = self._first or original
        return original

    def _examine(self, original: OriginalRun) -> None:
        if original.case.checks_operators:
            self._check_operators(original)
        # Unfilled memory or other random numbers make any outputs differ. A forced branch may not suit the values.
        if self._model is None or self._tally.found["lowering"].unchecked or original.case.forced:
            return
        for judgement in self._calls(self._model, original):
            self._tally.add(judgement)
            if self._depth.folder and judgement.comparisons:
                self._depth.folder.save(judgement, self._outputs)

    def _calls(self, model: SimulatedModel, original: OriginalRun) -> Iterator[Judgement]:
        return judge_calls(model, self._outputs, original, self._run_options())

    def _run_options(self) -> RunOptions:
        return RunOptions(in_pytorch=set(self._tally.found["engine"].unchecked))

    def _check_operators(self, original: OriginalRun) -> None:
        case = original.case
        self._with_operators_checked.add(case.name)
        self._tally.add_findings("lowering", self._verifier.lowering_findings(case), case)
        if self._model:
            self._tally.add_findings("engine", check_operators(self._model, original), case)

    def _explain_or_caution(self) -> None:
        """A wrong operator may be why the worst case failed. If none did, a GPU's kernels may yet make it fail."""
        tally = self._tally
        worst = tally.worst
        if worst is None or self._model is None or self._first is None:
            return
        if tally.has_failed:
            if worst.original.case.name not in self._with_operators_checked and not worst.original.state:
                self._check_operators(worst.original)
            return
        emulate = functools.partial(emulated_cautions, self._model, self._outputs, options=self._run_options())
        cautions = [*overflow_cautions(tally.found["engine"]), *emulate(self._first)]
        if worst.original is not self._first and not worst.original.state and not cautions:
            cautions += emulate(worst.original)
        tally.cautions = {caution.setting: caution for caution in reversed(cautions)}

    def _why_not_run(self, case: Case, error: CannotRun) -> str:
        if (op := nodes.op_name(error.node)) in self._subject.model.stand_in_ops:
            return f"it is not registered here, so the model cannot run. {packages.source_of(op).rstrip('.')}"
        advice = "If the inputs are at fault, give others with --inputs"
        return f"with {case.name}, the model stops there on the CPU ({error}). {advice}"
