"""Running the original and the rewritten program on the CPU, and refusing a rewrite that changes the answer.

In the original, each resize that was rewritten runs as the simulated CUDA kernel. The rewrite may differ from that in
its last bits, and a rounding after it can turn those into a whole level. So each is held to its tolerance and then
given the original's result; everything else must be bit for bit the same.
"""

import functools
from dataclasses import dataclass
from typing import Any

import torch

from splitcheck import nodes
from splitcheck.archive.load import Model
from splitcheck.dimensions import dynamic_dimensions
from splitcheck.errors import SplitcheckError, brief
from splitcheck.execution.difference import difference
from splitcheck.execution.inputs import at_other_sizes, model_inputs, seeded_inputs
from splitcheck.execution.on_host import CannotRun, run_on_host
from splitcheck.execution.swap_resize import as_on_cuda
from splitcheck.jobs import Options
from splitcheck.report import Difference
from splitcheck.resize.weights import POSITION_SLACK
from splitcheck.rewrite.choose import Choice
from splitcheck.rewrite.editor import Site

_WIDE_RANGE = (-300.0, 600.0)  # reaches the wrap from both sides, which sample inputs seldom do
_REFERENCE = (
    "Resizes were held to PyTorch's CUDA kernel, simulated on the CPU. The rewrite has that simulation's weights by "
    "construction, so its difference shows only the order of summing. PyTorch's CPU kernel, which is independent of "
    "both, was a second and looser reference."
)


@dataclass(frozen=True)
class Checked:
    errors: dict[Site, float]
    """The largest error of each inexact site. Like `outputs`, it is from the model's own inputs."""
    outputs: Difference
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Resized:
    image: torch.Tensor
    on_cuda: torch.Tensor
    on_cpu: torch.Tensor


_Run = tuple[list[Any], dict[Site, _Resized]]
"""The original's outputs, and what went through each inexact site."""


def check(model: Model, choice: Choice, options: Options) -> Checked:
    model.require_real_operators()
    inputs = model_inputs(model, options)
    try:
        expected, recorded = _run_original(model, choice, inputs)
    except Exception as error:
        raise SplitcheckError(
            f"Nothing was written: the original does not run on the CPU ({brief(error)}). "
            "Give it valid inputs with --inputs."
        ) from error
    errors = _hold_to((expected, recorded), choice, inputs)
    _hold_if_it_runs(model, choice, seeded_inputs(model.program, options, _WIDE_RANGE))
    notes = [_REFERENCE] if choice.inexact else []
    if dynamic_dimensions(model.program):
        notes.append(_at_a_second_size(model, choice, options))
    return Checked(errors, difference(expected, run_on_host(choice.program, inputs)), tuple(notes))


def _at_a_second_size(model: Model, choice: Choice, options: Options) -> str:
    for sizes, inputs in at_other_sizes(model.program, options):
        if _hold_if_it_runs(model, choice, inputs):
            return f"Also checked at {sizes}."
    return "Other sizes are unchecked: the original does not run on seeded inputs of a second size."


def _hold_if_it_runs(model: Model, choice: Choice, inputs: list[Any]) -> bool:
    try:
        original = _run_original(model, choice, inputs)
    except CannotRun:  # the model asserts something of its inputs
        return False
    _hold_to(original, choice, inputs)
    return True


def _run_original(model: Model, choice: Choice, inputs: list[Any]) -> _Run:
    recorded: dict[Site, _Resized] = {}

    def record(site: Site, result: torch.Tensor, image: torch.Tensor) -> torch.Tensor:
        recorded[site] = _Resized(image.clone(), as_on_cuda(site.nodes[0], result, image), result)
        return recorded[site].on_cuda.clone()

    hooks = {site.nodes[0]: functools.partial(record, site) for site in choice.inexact}
    return run_on_host(model.program, inputs, hooks), recorded


def _hold_to(original: _Run, choice: Choice, inputs: list[Any]) -> dict[Site, float]:
    (expected, recorded), errors = original, {}

    def substitute(site: Site, result: torch.Tensor, _: Any) -> torch.Tensor:
        errors[site] = _resize_error(site, recorded[site], result)
        return recorded[site].on_cuda.clone()

    hooks = {node: functools.partial(substitute, site) for site, node in choice.inexact.items()}
    try:
        found = difference(expected, run_on_host(choice.program, inputs, hooks))
    except CannotRun as error:
        raise SplitcheckError(f"Nothing was written: the rewritten program does not run ({brief(error)}).") from error
    if not found.identical:
        raise SplitcheckError(
            f"Nothing was written: the integer rewrites must be exact, and the outputs differ by {found.max_error}."
        )
    return errors


def _resize_error(site: Site, original: _Resized, result: torch.Tensor) -> float:
    largest = float(original.image.nan_to_num(0, 0, 0).abs().max())

    def within(tolerance: float, kernel: str, expected: torch.Tensor, actual: torch.Tensor) -> float:
        error = difference(expected, actual).max_error
        if error is None or error > tolerance * largest:
            raise SplitcheckError(
                f"Nothing was written: the rewrite of {site.nodes[0].name} differs from {kernel} by {error}, "
                f"and {tolerance * largest:.2g} is allowed."
            )
        return error

    error = within(site.tolerance, "the simulated CUDA kernel", original.on_cuda, result)
    call = nodes.resize_call(site.nodes[0])
    if call and any(axis.size_in == axis.size_out and axis.step != 1 for axis in call.axes or ()):
        return error  # the CPU kernel copies such an axis, where the CUDA kernel heeds its scale
    finite = original.on_cpu.isfinite() & result.isfinite()  # the kernels' windows can differ by a pixel of no weight
    slack = POSITION_SLACK * sum(original.image.shape[-2:])
    within(site.tolerance + slack, "PyTorch's CPU kernel", original.on_cpu[finite], result[finite])
    return error
