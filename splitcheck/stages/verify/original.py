"""Running the original, which is the reference. A model in half precision is widened to float32."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from torch.fx import Node

from splitcheck.graph.execution.cpu_kernels import Call
from splitcheck.graph.execution.on_host import NO_STATE, Outcome, State, run_program
from splitcheck.stages.verify import undefined_behaviour
from splitcheck.stages.verify.cases import Case
from splitcheck.stages.verify.pieces import Pieces
from splitcheck.stages.verify.subject import Subject
from splitcheck.stages.verify.traces import Excerpt, dense_tensors, peak


@dataclass(frozen=True)
class OriginalRun:
    case: Case
    state: State
    """The buffers that earlier calls had changed."""
    outcome: Outcome
    excerpts: dict[Node, list[Excerpt]]
    """Of each node that ran."""
    peaks: dict[Node, float]
    """Kept only where the compiled model computes in half precision."""
    pieces: Pieces
    undefined: dict[Node, str]
    """Nodes that met values for which TensorRT promises no result."""

    @property
    def visited(self) -> Collection[Node]:
        return self.excerpts


def run_original(subject: Subject, case: Case, state: State = NO_STATE) -> OriginalRun:
    excerpts: dict[Node, list[Excerpt]] = {}
    peaks: dict[Node, float] = {}
    undefined: dict[Node, str] = {}
    pieces = Pieces()

    def visit(call: Call) -> Any:
        call = case.steered(call, call.node)
        if behaviour := undefined_behaviour.relied_on(call):
            undefined[call.node] = behaviour
        result = call.run()
        pieces.follow(call, result)
        tensors = dense_tensors(result)
        excerpts[call.node] = list(map(Excerpt.of, tensors))
        if tensors and tensors[0].dtype == subject.wide:
            peaks[call.node] = peak(tensors[0])
        return result

    outcome = run_program(subject.model.program, case.inputs, visit, subject.wide, state)
    return OriginalRun(case, state, outcome, excerpts, peaks, pieces, undefined)
