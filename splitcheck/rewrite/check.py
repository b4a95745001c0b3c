"""Running the original and the rewritten program on the CPU, and refusing a rewrite that changes the answer.

A resize may differ in its last bits, and a rounding after it can turn that into a whole level. So each rewritten
resize is held to its tolerance and then given the original's result; everything else must be bit for bit the same.
"""

import functools
from typing import Any

import torch

from splitcheck.archive.load import Model
from splitcheck.errors import SplitcheckError, brief
from splitcheck.execution.compare import difference
from splitcheck.execution.inputs import model_inputs, seeded_inputs
from splitcheck.execution.on_host import run_on_host
from splitcheck.jobs import InputOptions
from splitcheck.report import Difference
from splitcheck.rewrite.choose import Choice
from splitcheck.rewrite.editor import Site

_WIDE_RANGE = (-300.0, 600.0)  # reaches the wrap from both sides, which sample inputs seldom do


def check(model: Model, choice: Choice, options: InputOptions) -> tuple[dict[Site, float], Difference]:
    """The largest error of each inexact site, and how the outputs differ, both on the model's own inputs."""
    model.require_real_operators()
    inputs = model_inputs(model, options)
    try:
        expected, recorded = _run_original(model, choice, inputs)
    except Exception as error:
        raise SplitcheckError(
            f"Nothing was written: the original does not run on the CPU ({brief(error)}). "
            "Give it valid inputs with --inputs."
        ) from error
    errors = _hold_to(expected, recorded, choice, inputs)
    wide = seeded_inputs(model.program, options, _WIDE_RANGE)
    try:
        on_wide = _run_original(model, choice, wide)
    except (RuntimeError, IndexError):  # the model asserts a range for its inputs
        pass
    else:
        _hold_to(*on_wide, choice, wide)
    return errors, difference(expected, run_on_host(choice.program, inputs))


Recorded = dict[Site, tuple[torch.Tensor, float]]


def _run_original(model: Model, choice: Choice, inputs: list[Any]) -> tuple[list[Any], Recorded]:
    recorded: Recorded = {}

    def record(site: Site, result: torch.Tensor, image: torch.Tensor) -> torch.Tensor:
        recorded[site] = result.clone(), float(image.nan_to_num(0, 0, 0).abs().max())
        return result

    hooks = {site.nodes[0]: functools.partial(record, site) for site in choice.inexact}
    return run_on_host(model.program, inputs, hooks), recorded


def _hold_to(expected: list[Any], recorded: Recorded, choice: Choice, inputs: list[Any]) -> dict[Site, float]:
    errors = {}

    def substitute(site: Site, result: torch.Tensor, _: Any) -> torch.Tensor:
        original, largest = recorded[site]
        error, allowed = difference(original, result).max_error, site.tolerance * largest
        if error is None or error > allowed:
            raise SplitcheckError(
                f"Nothing was written: the rewrite of {site.nodes[0].name} differs by {error}, "
                f"and {allowed:.2g} is allowed."
            )
        errors[site] = error
        return original.clone()

    hooks = {node: functools.partial(substitute, site) for site, node in choice.inexact.items()}
    found = difference(expected, run_on_host(choice.program, inputs, hooks))
    if not found.identical:
        raise SplitcheckError(
            f"Nothing was written: the integer rewrites must be exact, and the outputs differ by {found.max_error}."
        )
    return errors
