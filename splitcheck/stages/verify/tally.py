"""Gathering what each case showed, and making one verdict of it. Only the worst case is kept whole."""

from dataclasses import dataclass, field, replace
from typing import Literal

from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.report import CaseVerdict, Complaint, Status, Verification
from splitcheck.report.verification import VERDICT_OF
from splitcheck.stages.verify.cases import Case
from splitcheck.stages.verify.compare import Comparison
from splitcheck.stages.verify.findings import Findings, Mismatch
from splitcheck.stages.verify.gpu_cautions import GpuCaution
from splitcheck.stages.verify.judging import Judgement, place_of
from splitcheck.stages.verify.losses import Loss
from splitcheck.stages.verify.traces import LARGEST_HALF

Stage = Literal["lowering", "engine", "outputs"]
_STAGES: tuple[Stage, ...] = ("lowering", "engine", "outputs")
"""The earlier first, since they name the cause of what the later ones find."""
_ALL_MASKED = ". Where every key is masked for a query, as under left padding, PyTorch gives zeros and this gives NaN"
_MOST_NOTES = 6


@dataclass(frozen=True)
class Verdict:
    report: Verification
    differing: dict[Node, Mismatch] = field(default_factory=dict)
    """The nodes that differ in the first stage that has any: of the program, of an engine, or of the original."""
    operators: Findings = field(default_factory=Findings)
    """Every operator that is lowered or converted wrongly, or is unchecked."""
    losses: tuple[Loss, ...] = ()
    failing_case: Case | None = None
    cautions: tuple[GpuCaution, ...] = ()


class Tally:
    def __init__(self) -> None:
        self.worst: Judgement | None = None
        self.notes: list[str] = []
        self.cautions: dict[str, GpuCaution] = {}
        self.sizes: tuple[str, ...] = ()
        self.obstacle: str | None = None
        """Why the verdict can be no better than `unchecked`."""
        self.found: dict[Stage, Findings] = {stage: Findings() for stage in _STAGES}
        self._first_failure: dict[Stage, str] = {}
        self._statuses: dict[str, Status] = {}
        self._outputs: dict[str, Comparison] = {}
        self._proven: set[str] = set()
        self._highest: tuple[float, Node] | None = None

    @property
    def has_failed(self) -> bool:
        return any(found.differing for found in self.found.values()) or Status.FAILED in self._statuses.values()

    def add_findings(self, stage: Stage, found: Findings, case: Case | None = None) -> None:
        """Inputs that we made up never cause an `unchecked`."""
        if case and case.is_optional and found.unchecked and self._statuses.keys() - {case.name}:
            node, why = next(iter(found.unchecked.items()))
            if node not in self.found[stage].unchecked:
                self.notes.append(f"With {case.name}, {nodes.op_name(node)} could not be checked: {why}.")
            self._set_status(case, found.status)
            found = replace(found, unchecked={})
        self.found[stage].add(found)
        if case:
            self._set_status(case, found.status)
            if found.differing:
                self._first_failure.setdefault(stage, case.name)

    def add(self, judgement: Judgement) -> None:
        case = judgement.original.case
        self.add_findings("engine", judgement.run.found, case)
        self.add_findings("outputs", Findings(unchecked=judgement.outputs.unchecked), case)
        self._set_status(case, judgement.status)
        if self.worst is None or judgement.severity > self.worst.severity:
            self.worst = judgement
        for comparison in judgement.comparisons:
            name = comparison.output.name
            self._outputs[name] = max(self._outputs.get(name, comparison), comparison, key=lambda one: one.severity)
            if not comparison.why_no_proof:
                self._proven.add(name)
        if (highest := judgement.run.highest) and (self._highest is None or highest[0] > self._highest[0]):
            self._highest = highest
        if len(self.notes) < _MOST_NOTES:
            self.notes += [note for note in judgement.notes if note not in self.notes]

    def verdict(self) -> Verdict:
        operators = Findings()
        operators.add(self.found["lowering"])
        operators.add(self.found["engine"])
        report = Verification(
            "agrees",
            max_error=operators.max_error,
            outputs=tuple(comparison.output for comparison in self._outputs.values()),
            cases=tuple(CaseVerdict(name, VERDICT_OF[status]) for name, status in self._statuses.items()),
            sizes=self.sizes,
        )
        verdict = Verdict(report, operators=operators)
        return self._differing(verdict) or self._unchecked(verdict) or self._agreeing(verdict)

    def _set_status(self, case: Case, status: Status) -> None:
        self._statuses[case.name] = max(status, self._statuses.get(case.name, Status.PASSED))

    def _differing(self, verdict: Verdict) -> Verdict | None:
        differing = {stage: found.differing for stage, found in self.found.items()}
        cases = dict(self._first_failure)
        if self.worst and self.worst.status == Status.FAILED:
            differing["outputs"] = self.worst.outputs.differing
            cases["outputs"] = self.worst.original.case.name
            verdict = replace(verdict, losses=tuple(self.worst.losses), failing_case=self.worst.original.case)
        stage = next((stage for stage in _STAGES if differing[stage]), None)
        if stage is None:
            return None
        node, how = next(iter(differing[stage].items()))
        message = how.message
        if stage in cases and list(self._statuses) != [cases[stage]]:
            message = f"with {cases[stage]}, {message}"
        if nodes.is_attention(node) and set(how.actual) == {"nan"} and not any(map(float, how.expected)):
            message += _ALL_MASKED
        report = replace(
            verdict.report,
            verdict="differs",
            stage=stage,
            op=nodes.op_name(node),
            source=nodes.source(node),
            module=nodes.written_at(node).module,
            max_error=how.max_error,
            message=message,
            expected=how.expected,
            actual=how.actual,
        )
        return replace(verdict, report=report, differing=differing[stage])

    def _unchecked(self, verdict: Verdict) -> Verdict | None:
        stages: dict[Complaint, Stage] = {}
        for stage, found in self.found.items():
            stages |= {nodes.complaint(node, why): stage for node, why in found.unchecked.items()}
        report = replace(verdict.report, verdict="unchecked", max_error=None, unchecked=tuple(stages))
        if stages:
            first = next(iter(stages))
            report = replace(report, stage=stages[first], op=first.op, source=first.source, message=first.message)
        elif why := self.obstacle or self._why_no_proof():
            report = replace(report, stage="engine" if self.obstacle else "outputs", message=why)
        else:
            return None
        return replace(verdict, report=report)

    def _why_no_proof(self) -> str | None:
        for name, comparison in self._outputs.items():
            if name not in self._proven and not (self._proven and comparison.watched.is_always_empty):
                return f"{name} {comparison.why_no_proof}, in every case. Give other inputs, with --inputs"
        if self._outputs:
            return None
        return "the model has no output that could be compared"

    def _agreeing(self, verdict: Verdict) -> Verdict:
        notes = list(self.notes)
        if self._highest:
            value, node = self._highest
            share = value / LARGEST_HALF
            notes.append(
                f"The largest float16 value is {value:,.5g}, at {place_of(node)}: {share:.1%} of the limit, 65504."
            )
        notes += map(str, self.cautions.values())
        return replace(
            verdict, report=replace(verdict.report, notes=tuple(notes)), cautions=tuple(self.cautions.values())
        )
