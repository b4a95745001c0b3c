"""The Python that compiles and ships a program, ready to paste."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import torch
from torch.export import ExportedProgram

from splitcheck.graph import nodes
from splitcheck.graph.dimensions import Dimension
from splitcheck.graph.interface import dynamic_shapes
from splitcheck.toolchain.install.keywords import as_keyword, spelt_out
from splitcheck.toolchain.partitioning.ranges import Ranges
from splitcheck.toolchain.shipping import input_shapes

_SAMPLES = ["arg_inputs=args", "kwarg_inputs=kwargs"]


class _Code(str):
    """Text that stays code inside the `repr` of a list or a dict."""

    def __repr__(self) -> str:
        return str(self)


def loading(path: object) -> str:
    return f"program = torch.export.load({str(path)!r})"


def compile_call(
    path: str, program: ExportedProgram, ranges: Ranges, settings: Mapping[str, Any], routes: Sequence[str]
) -> str:
    lines = ["import torch", "import torch_tensorrt", "", loading(path), _samples(program)]
    given: list[Any] = [ranged.shape if ranged else {} for ranged in ranges.inputs]
    if set(routes) != {"engine"}:
        inputs = _inputs(program, given) if given else _SAMPLES
        lines.append(_call("compiled = torch_tensorrt.dynamo.compile", ["program", *inputs], settings))
    for route in routes:
        lines += _bare_engine(path, program, given, settings) if route == "engine" else [_saving(path, program, route)]
    return "\n".join(lines)


def _saving(path: str, program: ExportedProgram, route: str) -> str:
    saved = PurePath(path).with_suffix(".trt.pt2")
    arguments = ["compiled", repr(str(saved)), *_SAMPLES, f"retrace={route == 'saved'}"]
    if route == "saved" and (shapes := dynamic_shapes(program, _dim)):
        arguments.append(f"dynamic_shapes={shapes!r}")
    return _call("torch_tensorrt.save", arguments, {})


def _dim(dimension: Dimension) -> _Code:
    return _Code(f"torch.export.Dim.DYNAMIC(min={dimension.lowest}, max={dimension.highest})")


def _bare_engine(
    path: str, program: ExportedProgram, given: Sequence[Mapping[str, Any]], settings: Mapping[str, Any]
) -> Iterator[str]:
    shapes: list[Any] = [input_shapes(program, node) for node in nodes.user_inputs(program)]
    shapes = [own or exported for own, exported in zip(given, shapes, strict=True)] if given else shapes
    inputs = _inputs(program, shapes) if any(shapes) else _SAMPLES
    function = "plan = torch_tensorrt.dynamo.convert_exported_program_to_serialized_trt_engine"
    yield _call(function, ["program", *inputs], settings)
    yield f"with open({str(PurePath(path).with_suffix('.engine'))!r}, 'wb') as file:\n    file.write(plan)"


def _call(function: str, arguments: Sequence[str], settings: Mapping[str, Any]) -> str:
    keywords = [as_keyword(name, value) for name, value in spelt_out(settings).items()]
    return "".join([f"{function}(\n", *(f"    {argument},\n" for argument in (*arguments, *keywords)), ")"])


def _samples(program: ExportedProgram) -> str:
    if program.example_inputs:
        return "args, kwargs = program.example_inputs"
    args, kwargs = nodes.as_call(program, [_like(nodes.value(node)) for node in nodes.user_inputs(program)])
    return f"args, kwargs = {args!r}, {kwargs!r}"


def _like(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return nodes.exported_size(value) if isinstance(value, torch.SymInt) else value
    shape = list(map(nodes.exported_size, value.shape))
    return _Code(f"torch.zeros({shape}, dtype={value.dtype}, device='{value.device}')")


def _inputs(program: ExportedProgram, shapes: Sequence[Mapping[str, Any]]) -> list[str]:
    """`shapes` has the least, usual and largest shape of each flat input, or nothing for one with a single shape."""
    typed = []
    for node, ranged in zip(nodes.user_inputs(program), shapes, strict=True):
        keywords = "".join(f"{name}={list(shape)}, " for name, shape in ranged.items())
        as_input = _Code(f"torch_tensorrt.Input({keywords}dtype={nodes.dtype(node)})")
        typed.append(as_input if ranged else _like(nodes.value(node)))
    args, kwargs = nodes.as_call(program, typed)
    return [f"arg_inputs={list(args)!r}", f"kwarg_inputs={kwargs!r}"]
