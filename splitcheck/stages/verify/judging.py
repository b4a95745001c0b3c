"""One run of the compiled model against the reference run on the same inputs."""

from collections.abc import Iterator

import torch
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import Call
from splitcheck.graph.execution.on_host import CannotRun, Visit, run_program
from splitcheck.report import human_text
from splitcheck.stages.verify import habits
from splitcheck.stages.verify.engines import CompiledRun
from splitcheck.stages.verify.findings import Findings, Mismatch
from splitcheck.stages.verify.outputs import LIMITS, Compared, compare
from splitcheck.stages.verify.reference import ReferenceRun
from splitcheck.stages.verify.tracking import Loss, Tracker
from splitcheck.toolchain.partitioning.partition import Partitioner, Scenario


class Judgement:
    def __init__(
        self, reference: ReferenceRun, partitioner: Partitioner, scenario: Scenario, limit: float | None
    ) -> None:
        """`limit` is the user's own, on each output's relative error."""
        usual = LIMITS[partitioner.lowered.half]
        self.reference, self._own_limit, self._limit = reference, limit, usual if limit is None else limit
        self._tracker = Tracker(reference, usual)
        run = CompiledRun(partitioner, scenario, self._tracker)
        self.engines, self.overflowing_sums = run.found, run.overflowing_sums
        self.outputs, self.loss = Findings(), list[Loss]()
        self.compared: list[Compared] = []
        if run.outcome and not reference.forced:  # a forced branch may be one that the model avoids for these values
            self.compared = compare(reference.program, reference.outcome, run.outcome)
        self._judge_outputs()
        in_engines = {nodes.origin(node) for node in partitioner.plan(scenario).ops(engine=True)}
        originals = enumerate(nodes.walk(reference.program.graph_module))
        self._judge_habits([node for position, node in originals if position in in_engines])

    def _fault(self, compared: Compared) -> str | None:
        return compared.fault(self._limit, self._own_limit is not None)

    def _judge_outputs(self) -> None:
        for compared in self.compared:
            if (fault := self._fault(compared)) and not self._is_noise(compared):
                self.loss.append(loss := self._tracker.loss(compared.node, min(self._limit, LIMITS[torch.bfloat16])))
                self.outputs.differing.setdefault(loss.node, Mismatch(f"{loss.how}. As a result, {fault}"))

    def _is_noise(self, compared: Compared) -> bool:
        """Whether PyTorch's own float32 is about as far from float64, as where the output is a sum that cancels."""
        error = compared.output.relative_error
        if self.reference.wide or self._own_limit is not None or error is None or compared.is_exact_kind:
            return False
        exact = self._against_reference(Call.run, torch.float64)
        own = next((other.output.relative_error for other in exact if other.node is compared.node), None) or 0
        if error <= 10 * own:
            self.outputs.notes.append(f"{compared.output.name} is mostly rounding: float64 moves it by {own:.2g} too.")
        return error <= 10 * own

    def _judge_habits(self, in_engines: list[Node]) -> None:
        for habit in (habits.NAN, habits.REPEATS):
            met = [node for node in in_engines if self.reference.habits.get(node) == habit]
            if not met or not self.compared or any(compared.is_all_nan for compared in self.compared):
                continue

            def visit(call: Call, met: list[Node] = met) -> object:
                return habits.run_otherwise(call) if call.node in met else call.run()

            if any(map(self._fault, self._against_reference(visit, self.reference.wide))):
                self.outputs.unchecked[met[0]] = f"{habit}, and an output depends on that"

    def _against_reference(self, visit: Visit, wide: torch.dtype | None) -> list[Compared]:
        try:
            other = run_program(self.reference.program, self.reference.inputs, visit, wide)
        except CannotRun:
            return []
        return compare(self.reference.program, self.reference.outcome, other)

    def notes(self) -> Iterator[str]:
        yield from self.outputs.notes
        if self._tracker.ties:
            ties = human_text.count(self._tracker.ties, "near tie")
            yield f"Rounding tips {ties}, in steps such as argmax or round. The original's choice was kept for them."
        if self._tracker.highest:
            value, node = self._tracker.highest
            share = value / habits.LARGEST_HALF
            yield f"The largest float16 value is {value:,.5g}, at {_place(node)}: {share:.1%} of the limit, 65504."
        for node in self.overflowing_sums[:1]:
            yield f"The partial sums of {_place(node)} overflow if TensorRT adds in float16. Set use_fp32_acc=True."


def _place(node: Node) -> str:
    return human_text.in_module(nodes.op_name(node), nodes.written_at(node)[1])
