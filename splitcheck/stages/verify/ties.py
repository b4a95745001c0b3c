"""A second run with the original's choices, which shows whether flipped choices are why an output moved."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor
from torch.fx import Node

from splitcheck.graph.execution.cpu_kernels import Call
from splitcheck.graph.execution.on_host import run_program
from splitcheck.stages.verify.choices import Choice, Flips, is_choice
from splitcheck.stages.verify.closeness import FULL_PRECISION, TOLERANCE
from splitcheck.stages.verify.losses import Errors
from splitcheck.stages.verify.original import OriginalRun
from splitcheck.stages.verify.outputs import LIMITS
from splitcheck.stages.verify.simulated import CompiledModel, RunOptions, SimulatedRun


@dataclass(frozen=True)
class SecondRun:
    run: SimulatedRun
    flips: list[Flips]
    """In running order. Each step is judged with the choices before it restored."""


def run_with_original_choices(model: CompiledModel, original: OriginalRun, options: RunOptions) -> SecondRun:
    subject = model.subject
    choices = _choices(model, original)
    found: dict[Node, Flips] = {}

    def restore(node: Node, value: Tensor) -> Tensor:
        if node not in choices:
            return value
        if subject.lowered.half:
            tolerance = TOLERANCE[subject.lowered.half]
        else:
            tolerance = FULL_PRECISION
        restored, flips = choices[node].restored(value, tolerance)
        if flips and (flips.objection or node not in found):
            found[node] = flips
        return restored

    run = model.run(original.case.inputs, replace(options, substitute=restore))
    errors = Errors(original, run)
    return SecondRun(
        run, [_with_inputs_judged(flips, errors, LIMITS[subject.lowered.half]) for flips in found.values()]
    )


def _choices(model: CompiledModel, original: OriginalRun) -> dict[Node, Choice]:
    choices = {}

    def record(call: Call) -> Any:
        if not is_choice(call.node):
            return call.run()
        choices[call.node], result = Choice.of(call)
        return result

    subject = model.subject
    run_program(subject.model.program, original.case.inputs, record, subject.wide, original.state)
    return choices


def _with_inputs_judged(flips: Flips, errors: Errors, limit: float) -> Flips:
    """Rare flips are near ties only if what the step reads is right but for rounding."""
    error = max(map(errors.of, flips.node.all_input_nodes))
    if flips.objection or error <= limit or (flips.is_ranking and error < float("inf")):
        return flips
    return replace(flips, objection="what the step reads is wrong by more than rounding")
