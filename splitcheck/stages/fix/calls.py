"""The Python that compiles and ships a program, ready to paste."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from splitcheck.graph import nodes
from splitcheck.toolchain.install.keywords import as_keyword, spelt_out
from splitcheck.toolchain.partitioning.ranges import Ranges


def loading(path: object) -> str:
    return f"program = torch.export.load({str(path)!r})"


def compile_call(path: object, program: ExportedProgram, ranges: Ranges, settings: Mapping[str, Any]) -> str:
    lines = ["import torch", "import torch_tensorrt", "", loading(path), _samples(program)]
    inputs = as_inputs(program, ranges.inputs) if ranges.inputs else ["arg_inputs=args", "kwarg_inputs=kwargs"]
    return "\n".join([*lines, call("compiled = torch_tensorrt.dynamo.compile", ["program", *inputs], settings)])


def call(function: str, arguments: Sequence[str], settings: Mapping[str, Any]) -> str:
    keywords = [as_keyword(name, value) for name, value in spelt_out(settings).items()]
    return "".join([f"{function}(\n", *(f"    {argument},\n" for argument in (*arguments, *keywords)), ")"])


class _Code(str):
    def __repr__(self) -> str:
        return str(self)


def _samples(program: ExportedProgram) -> str:
    if program.example_inputs:
        return "args, kwargs = program.example_inputs"
    args, kwargs = nodes.as_call(program, [_like(nodes.value(node)) for node in nodes.user_inputs(program)])
    return f"args, kwargs = {args!r}, {kwargs!r}"


def _like(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return nodes.exported_size(value) if isinstance(value, torch.SymInt) else value
    return _Code(
        f"torch.zeros({list(map(nodes.exported_size, value.shape))}, dtype={value.dtype}, device='{value.device}')"
    )


def as_inputs(program: ExportedProgram, inputs: Sequence[Any]) -> list[str]:
    """The keywords for flat inputs, each of which is a `torch_tensorrt.Input` with a range, or None."""
    typed = []
    for node, ranged in zip(nodes.user_inputs(program), inputs, strict=True):
        shapes = "".join(f"{name}={list(shape)}, " for name, shape in ranged.shape.items()) if ranged else ""
        typed.append(
            _Code(f"torch_tensorrt.Input({shapes}dtype={nodes.dtype(node)})") if ranged else _like(nodes.value(node))
        )
    args, kwargs = nodes.as_call(program, typed)
    return [f"arg_inputs={list(args)!r}", f"kwarg_inputs={kwargs!r}"]
