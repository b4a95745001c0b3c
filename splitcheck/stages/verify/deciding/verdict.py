"""The verdict is the worst of the cases' results."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from splitcheck.graph import nodes
from splitcheck.report import CaseVerdict, Status, Verification
from splitcheck.report.verification import VERDICT_OF
from splitcheck.stages.verify.deciding.compare import Comparison
from splitcheck.stages.verify.deciding.findings import Findings

Stage = Literal["lowering", "engine", "outputs"]


@dataclass(frozen=True)
class CaseResult:
    name: str
    comparisons: Sequence[Comparison] = ()
    lowering: Findings = field(default_factory=Findings)
    engine: Findings = field(default_factory=Findings)
    """Of the compiled model's run."""
    obstacle: str | None = None
    """Why it cannot pass, where no one operator is the reason."""

    @property
    def status(self) -> Status:
        if self.failing_stage:
            return Status.FAILED
        if self.obstacle or not self.comparisons:
            return Status.UNCHECKED
        return max(self.lowering.status, self.engine.status)

    @property
    def failing_stage(self) -> Stage | None:
        """The earliest, since it names the cause of what the later ones find."""
        if self.lowering.differing:
            return "lowering"
        if self.engine.differing:
            return "engine"
        if any(comparison.fault for comparison in self.comparisons):
            return "outputs"
        return None

    @property
    def is_proof(self) -> bool:
        """Whether it shows that the model is right at its sizes and in its branches."""
        return self.status == Status.PASSED and not all(comparison.why_no_proof for comparison in self.comparisons)

    @property
    def severity(self) -> tuple[object, ...]:
        """For finding the worst, whatever the order of the cases."""
        of_outputs = max((comparison.severity for comparison in self.comparisons), default=())
        return self.status, bool(self.lowering.differing), bool(self.engine.differing), of_outputs, self.name


def verdict(results: Sequence[CaseResult], whole: Findings, always_empty: Collection[str] = ()) -> Verification:
    """`whole` is what no one case shows. The outputs that are `always_empty` have only their shape to compare."""
    worst = max(results, key=lambda result: result.severity)
    by_output = _worst_by_output(results)
    report = Verification(
        VERDICT_OF[max(worst.status, whole.status)],
        outputs=tuple(comparison.output for comparison in by_output),
        cases=tuple(CaseVerdict(result.name, VERDICT_OF[result.status]) for result in results),
    )
    if report.verdict == "differs":
        return replace(report, stage="lowering" if whole.differing else worst.failing_stage)
    if worst.status == Status.UNCHECKED:
        return _unchecked(report, results)
    if why := _why_no_proof(results, always_empty):
        return replace(report, verdict="unchecked", stage="outputs", message=why)
    if whole.unchecked:
        return _unchecked(report, [CaseResult("", lowering=whole)])
    notes = dict.fromkeys(comparison.note for comparison in by_output)
    return replace(report, max_error=operators_of(results).max_error, notes=tuple(filter(None, notes)))


def operators_of(results: Iterable[CaseResult]) -> Findings:
    found = Findings()
    for result in results:
        found.add(result.lowering)
        found.add(result.engine)
    return found


def _worst_by_output(results: Iterable[CaseResult]) -> list[Comparison]:
    worst: dict[str, Comparison] = {}
    for result in sorted(results, key=lambda result: result.name):
        for comparison in result.comparisons:
            name = comparison.output.name
            if name not in worst or comparison.severity > worst[name].severity:
                worst[name] = replace(comparison, output=replace(comparison.output, case=result.name))
    return list(worst.values())


def _unchecked(report: Verification, results: Sequence[CaseResult]) -> Verification:
    unchecked = operators_of(results).unchecked
    if not unchecked:
        obstacles = (result.obstacle for result in results if result.obstacle)
        return replace(report, stage="engine", message=next(obstacles, "the model has no output to compare"))
    complaints = tuple(nodes.complaint(node, why) for node, why in unchecked.items())
    first = complaints[0]
    stage: Stage = "lowering" if any(result.lowering.unchecked for result in results) else "engine"
    return replace(report, stage=stage, op=first.op, source=first.source, message=first.message, unchecked=complaints)


def _why_no_proof(results: Sequence[CaseResult], always_empty: Collection[str]) -> str | None:
    comparisons = [comparison for result in results for comparison in result.comparisons]
    proven = {comparison.output.name for comparison in comparisons if not comparison.why_no_proof}
    for comparison in comparisons:
        name = comparison.output.name
        if name not in proven and not (proven and name in always_empty):
            return f"{name} {comparison.why_no_proof}, in every case. Give other inputs, with --inputs"
    return None
