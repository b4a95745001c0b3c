"""A verdict for each policy, and the settings that get round a difference."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from torch.fx import Node

from splitcheck.core.jobs import Options
from splitcheck.graph import nodes
from splitcheck.graph.archive import packages
from splitcheck.graph.archive.load import Model
from splitcheck.graph.dimensions import dynamic_dimensions
from splitcheck.graph.execution.inputs import at_other_sizes, model_inputs
from splitcheck.graph.execution.on_host import CannotRun
from splitcheck.report import Complaint, Verification
from splitcheck.stages.verify.engines import check_engines
from splitcheck.stages.verify.findings import Findings, Mismatch
from splitcheck.stages.verify.lowering import check_lowering
from splitcheck.toolchain.networks.network import why_no_networks
from splitcheck.toolchain.partitioning.partition import Partitioner, Scenario

Stage = Literal["lowering", "engine"]


@dataclass(frozen=True)
class Verdict:
    report: Verification
    differing: dict[Node, Mismatch] = field(default_factory=dict)
    """The nodes that differ in the first stage that has any, of the program or of an engine."""


class Verifier:
    """Checks the lowering at once, as no policy changes it."""

    def __init__(self, model: Model, partitioner: Partitioner, options: Options) -> None:
        self._partitioner, self._options = partitioner, options
        self._inputs: dict[str, list[Any]] = {}  # by their sizes, which the first has none of
        self._lowering: dict[str, Findings] = {}
        self._notes: tuple[str, ...] = ()
        try:
            self._try(model, "", model_inputs(model, options))
        except CannotRun as error:
            self._lowering[""] = Findings(unchecked={error.node: _why_not_run(error, model)})
            return
        for sizes, inputs in at_other_sizes(model.program, options):
            try:
                self._try(model, sizes, inputs)
            except CannotRun:
                continue
            self._notes = (f"Also tried at {sizes}.",)
            return
        if dynamic_dimensions(model.program):
            self._notes = ("Other sizes are unchecked: the original does not run on seeded inputs of a second size.",)

    def _try(self, model: Model, sizes: str, inputs: list[Any]) -> None:
        self._lowering[sizes] = check_lowering(model.program, self._partitioner.lowered, inputs)
        self._inputs[sizes] = inputs

    def verify(self, scenario: Scenario, compile_error: str | None) -> Verdict:
        unchecked: dict[tuple[str, str], tuple[Stage, Complaint]] = {}
        max_error = 0.0
        for stage, sizes, found in self._findings(scenario, compile_error):
            for node, why in found.unchecked.items():
                unchecked[node.name, why] = stage, nodes.complaint(node, why)
            max_error = max(max_error, found.max_error)
            if found.differing:
                return Verdict(_differs(stage, sizes, found), found.differing)
        if unchecked:
            stage, first = next(iter(unchecked.values()))
            named = tuple(complaint for _, complaint in unchecked.values())
            return Verdict(
                Verification("unchecked", stage, first.op, first.source, None, first.message, unchecked=named)
            )
        if obstacle := self._why_no_engines(scenario, compile_error):
            return Verdict(Verification("unchecked", "engine", message=obstacle))
        if self._partitioner.plan(scenario).counts.engines and self._partitioner.lowered.picks_precision:
            message = "with enabled_precisions, TensorRT picks which layers run in a lower precision as it builds"
            return Verdict(Verification("unchecked", "engine", message=message))
        return Verdict(Verification("agrees", max_error=max_error, notes=self._notes))

    def survey(self, scenario: Scenario) -> Findings:
        """Every node that differs or is unchecked, in any stage. A verdict stops at the first that differs."""
        every = Findings()
        for *_, found in self._findings(scenario, None):
            every.differing |= found.differing
            every.unchecked |= found.unchecked
        return every

    def _findings(self, scenario: Scenario, compile_error: str | None) -> Iterator[tuple[Stage, str, Findings]]:
        yield (
            "lowering",
            "",
            Findings({node: Mismatch(how) for node, how in self._partitioner.lowered.narrowed.items()}),
        )
        for sizes, found in self._lowering.items():
            yield "lowering", sizes, found
        if self._partitioner.plan(scenario).counts.engines and not self._why_no_engines(scenario, compile_error):
            for sizes, inputs in self._inputs.items():
                yield "engine", sizes, check_engines(self._partitioner, scenario, inputs)

    def _why_no_engines(self, scenario: Scenario, compile_error: str | None) -> str | None:
        if compile_error:
            return "compile() raises, so there is no compiled model"
        return why_no_networks() if self._partitioner.plan(scenario).counts.engines else None


def _differs(stage: Stage, sizes: str, found: Findings) -> Verification:
    node, how = next(iter(found.differing.items()))
    message = f"at {sizes}, {how.message}" if sizes else how.message
    return Verification(
        "differs", stage, nodes.op_name(node), nodes.source(node), how.max_error, message, how.expected, how.actual
    )


def _why_not_run(error: CannotRun, model: Model) -> str:
    if (op := nodes.op_name(error.node)) in model.stand_in_ops:
        return f"it is not registered here, so the model cannot run. {packages.source_of(op).rstrip('.')}"
    return f"the model stops there on the CPU ({error}). If the inputs are at fault, give others with --inputs"
