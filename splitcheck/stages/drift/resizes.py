"""Finding a model's resizes, and reporting on each."""

import functools
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.fx import Node

from splitcheck.core.jobs import Options
from splitcheck.core.libraries import if_installed
from splitcheck.errors import SplitcheckError, brief
from splitcheck.graph import nodes
from splitcheck.graph.archive.load import Model
from splitcheck.graph.execution.difference import difference
from splitcheck.graph.execution.inputs import model_inputs
from splitcheck.graph.execution.on_host import run_on_host
from splitcheck.graph.execution.swap_resize import Method, as_on_cuda, swapped
from splitcheck.graph.resize.weights import Axis, tap_count
from splitcheck.report import Comparison, ModelReport, Resize
from splitcheck.stages.drift.comparing import ResizeSample, ResizeSamples
from splitcheck.stages.drift.pictures import MAX_PIXELS, pictures


def with_drift(report: ModelReport, model: Model, options: Options, corrected_onnx: Path | None) -> ModelReport:
    @functools.cache
    def sample_of(call: nodes.ResizeCall, axes: tuple[Axis, Axis], on_bytes: bool) -> ResizeSample:
        if math.prod(max(axis.size_in, axis.size_out) for axis in axes) > MAX_PIXELS:
            raise SplitcheckError(f"Cannot simulate a resize of over {MAX_PIXELS:,} pixels. Export a smaller size.")
        shown = pictures(tuple(map(Path, options.images)), axes[0].size_in, axes[1].size_in, options.seed)
        return ResizeSample(call, axes, shown, on_bytes)

    samples = {}
    notes = list(report.notes)
    for node in nodes.walk(model.program.graph_module):
        if (call := nodes.resize_call(node)) and call.axes:
            samples[node] = sample_of(call, call.axes, nodes.dtype(node) == torch.uint8)
        elif call:
            notes.append(f"The resize {node.name} is not compared: its size depends on the data.")
    report = replace(report, notes=tuple(notes))
    methods = {node: dict(sample.methods) for node, sample in samples.items()}
    against = {node: dict(sample.against) for node, sample in samples.items()}
    if options.onnx:
        check, exported = _onnx_module().check_onnx(model.program, samples, Path(options.onnx), corrected_onnx)
        report = replace(report, onnx=check)
        for node, convention in exported.items():
            methods[node]["onnx"] = convention.apply
            against[node]["onnx"] = samples[node].compare(convention)
    if options.model_outputs and samples:
        _add_model_outputs(model, options, samples, methods, against)
    return replace(report, resizes=tuple(_resize(node, sample, against[node]) for node, sample in samples.items()))


def _onnx_module() -> Any:
    if not if_installed("onnx"):
        raise SplitcheckError("--onnx needs the package 'onnx': pip install 'splitcheck[onnx]'.")
    from splitcheck.stages.drift import onnx_check

    return onnx_check


def _resize(node: Node, sample: ResizeSample, against: dict[str, Comparison]) -> Resize:
    call = sample.call
    kernel = sample.convention.kernel
    height, width = (tap_count(axis, call.mode, call.antialias) for axis in sample.axes)
    return Resize(
        node=node.name,
        op=nodes.op_name(node),
        input=nodes.tensors(node.all_input_nodes[0])[0],
        output=nodes.tensors(node)[0],
        mode=call.mode,
        antialias=call.antialias,
        align_corners=sample.axes[0].align_corners,
        cubic_coefficient=kernel.coefficient if call.mode == "bicubic" else None,
        edges=kernel.edges,
        taps=(height, width),
        against=against,
        source=nodes.source(node),
        reference="simulated-cuda" if call.antialias else "pytorch-cpu",
    )


def _add_model_outputs(
    model: Model,
    options: Options,
    samples: ResizeSamples,
    methods: dict[Node, dict[str, Method]],
    against: dict[Node, dict[str, Comparison]],
) -> None:
    model.require_real_operators()
    inputs = model_inputs(model, options)
    references = {node: functools.partial(as_on_cuda, node) for node in samples if samples[node].call.antialias}
    try:
        expected = run_on_host(model.program, inputs, references)
        for node, named in methods.items():
            for name, method in named.items():
                actual = run_on_host(model.program, inputs, references | {node: functools.partial(swapped, method)})
                against[node][name] = replace(against[node][name], model_outputs=difference(expected, actual))
    except Exception as error:
        raise SplitcheckError(
            f"The model does not run on the CPU: {brief(error)}. Give it inputs of the exported size with --inputs."
        ) from error
