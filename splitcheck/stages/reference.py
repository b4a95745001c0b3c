"""The model that was trained, which the outputs are compared with where it is not the file itself."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram

from splitcheck.core.jobs import Job, Options
from splitcheck.errors import SplitcheckError, UsageError
from splitcheck.graph import nodes, quantisers
from splitcheck.graph.archive.load import Model, open_model
from splitcheck.graph.execution.counterpart import Counterpart
from splitcheck.graph.execution.difference import is_inexact
from splitcheck.graph.execution.inputs import model_inputs
from splitcheck.graph.packages import MODELOPT_QUANTIZER
from splitcheck.toolchain.exporting import export


@contextmanager
def with_reference(model: Model, job: Job) -> Iterator[Model]:
    """Its reference is the one that the job names, or else itself. ModelOpt's quantisers are bypassed in either."""
    with ExitStack() as stack:
        reference = _opened(job, stack) if job.reference else model
        program = reference.program
        if any(map(quantisers.is_modelopts, nodes.walk(program.graph_module))):
            program = quantisers.bypassed(program)
        elif reference is model:
            yield model
            return
        name = Path(job.reference).name if job.reference else "its own graph without the quantisers"
        try:
            counterpart = Counterpart(model.program, program, name)
        except UsageError as misfit:
            raise UsageError(
                f"The reference does not fit the model: {misfit}. Export both with the same inputs and outputs."
            ) from None
        yield replace(model, reference=counterpart)


def _opened(job: Job, stack: ExitStack) -> Model:
    assert job.reference
    try:
        reference = stack.enter_context(open_model(Path(job.reference), job.allow_pickle))
    except SplitcheckError as error:
        raise UsageError(f"The reference, {job.reference}, cannot be read. {error}") from error
    if reference.lacks_weights:
        raise UsageError(f"The reference, {job.reference}, has no weights. Export it with the real ones.")
    if set(reference.stand_in_ops) - {MODELOPT_QUANTIZER}:
        reference.require_real_operators()
    return reference


def exported_like(module: nn.Module, model: Model) -> ExportedProgram:
    """A module that is to be the reference, on the model's inputs in the module's own floating-point type."""
    dtype = next((weight.dtype for weight in module.parameters() if weight.is_floating_point()), torch.float32)
    sample = model_inputs(model, Options())
    inputs = [value.to(dtype) if is_inexact(value) and not value.is_complex() else value for value in sample]
    return export(module, *nodes.as_call(model.program, inputs), _shapes_by_value(model.program, inputs))


def _shapes_by_value(program: ExportedProgram, inputs: list[Any]) -> torch.export.ShapesCollection:
    shapes = torch.export.ShapesCollection()
    for node, value in zip(nodes.user_inputs(program), inputs, strict=True):
        if isinstance(value, torch.Tensor):
            shapes[value] = dict.fromkeys(nodes.dynamic_sizes(node), torch.export.Dim.AUTO)
    return shapes
