"""Holding the Resize nodes of an ONNX export against the resizes of the program, and mending them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from onnx.external_data_helper import uses_external_data
from torch.export import ExportedProgram
from torch.fx import Node

from splitcheck.core import files, overwrite
from splitcheck.errors import SplitcheckError, brief
from splitcheck.graph import nodes
from splitcheck.graph.resize.libraries import Convention, causes
from splitcheck.graph.walks import reachable
from splitcheck.report import Caution, OnnxCheck
from splitcheck.stages.drift.comparing import ResizeSample, ResizeSamples
from splitcheck.stages.drift.onnx_graph import opset, resize_nodes
from splitcheck.stages.drift.onnx_resizes import COORDINATES, COORDINATES_OPSET, MODES, OnnxResize, read_resizes

ANTIALIAS_OPSET = 18


def check_onnx(
    program: ExportedProgram, samples: ResizeSamples, path: Path, corrected: Path | None
) -> tuple[OnnxCheck, dict[Node, Convention]]:
    """The verdict, and the convention that the file gives each paired resize."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if not model.graph.node:
            raise ValueError("it has no graph")
        theirs = read_resizes(model)
    except Exception as error:
        raise SplitcheckError(
            f"Cannot read {path} as ONNX ({brief(error)}). Check the path, or export it again."
        ) from error
    folded = _folded(program, samples)
    pairs = _pair(samples, theirs, folded)
    conventions = {node: made for node, resize in pairs.items() if (made := resize.convention(samples[node].axes))}
    unpaired = [f"{node.name} in the model" for node in samples if node not in conventions and node not in folded]
    for resize in theirs:
        if resize not in [pairs[node] for node in conventions]:
            unpaired.append(f"{resize.name} in {path.name}" + (f" ({resize.unread})" if resize.unread else ""))
    mismatches = []
    changes = {}
    for node in conventions:
        wrong = _wrong_attributes(samples[node], pairs[node])
        changes[pairs[node].number] = wrong
        for code, text in _describe(samples[node], pairs[node], wrong):
            mismatches.append(Caution(code, text, node.name, nodes.source(node)))
    if corrected:
        _write_corrected(model, changes, path, corrected)
    return OnnxCheck(str(path), tuple(mismatches), tuple(unpaired), str(corrected) if corrected else None), conventions


def _folded(program: ExportedProgram, samples: ResizeSamples) -> list[Node]:
    """Resizes of weights alone, which an exporter may have turned into constants."""
    live = set(reachable(nodes.user_inputs(program), lambda node: node.users))
    return [node for node in samples if node.graph is program.graph and node not in live]


def _pair(samples: ResizeSamples, theirs: list[OnnxResize], folded: list[Node]) -> dict[Node, OnnxResize]:
    """In order, where that pairs them all. Otherwise by size, and only where the sizes leave no doubt."""
    for ours in (list(samples), [node for node in samples if node not in folded]):
        in_order = dict(zip(ours, theirs, strict=False))
        if len(ours) == len(theirs) and all(resize.fits(samples[node].axes) for node, resize in in_order.items()):
            return in_order
    fitting = {node: [resize for resize in theirs if resize.fits(sample.axes)] for node, sample in samples.items()}
    return {
        node: found[0]
        for node, found in fitting.items()
        if len(found) == 1 and sum(found[0] in fits for fits in fitting.values()) == 1
    }


def _wrong_attributes(sample: ResizeSample, resize: OnnxResize) -> dict[str, Any]:
    """The right value of each attribute that changes the result at these sizes."""
    kernel = sample.convention.kernel
    right = {
        "mode": next(name for name, mode in MODES.items() if mode == kernel.mode),
        "cubic_coeff_a": kernel.coefficient,
        "exclude_outside": int(kernel.edges == "cut"),
        "antialias": int(sample.call.antialias),
        COORDINATES: "align_corners" if sample.axes[0].align_corners else "half_pixel",
    }
    mended = _with(sample, resize, right)
    alone = {name: _with(sample, resize, right | {name: resize.attributes[name]}) for name in right}
    mode = mended.kernel.mode
    return {name: right[name] for name, left in alone.items() if causes(mended, left) or left.kernel.mode != mode}


def _describe(sample: ResizeSample, resize: OnnxResize, wrong: dict[str, Any]) -> Iterator[tuple[str, str]]:
    def error(attributes: dict[str, Any]) -> str:
        figures = sample.compare(_with(sample, resize, attributes))
        return f"an error of {figures.mean:.2g} on average and up to {figures.max:.2g}"

    for name, value in wrong.items():
        alone = error(wrong | {name: resize.attributes[name]})
        yield name, f"{resize.name} has {name}={resize.attributes[name]} and needs {value}; this alone gives {alone}"
    if causes(sample.convention, _with(sample, resize, wrong)):
        what = f"{resize.name} samples other positions than PyTorch, which no attribute mends"
        yield "pixel-positions", f"{what}; this gives {error(wrong)}"


def _with(sample: ResizeSample, resize: OnnxResize, attributes: dict[str, Any]) -> Convention:
    convention = resize.convention(sample.axes, **attributes)
    assert convention is not None  # only nodes with a known coordinate mode get here
    return convention


def _write_corrected(model: onnx.ModelProto, changes: dict[int, dict[str, Any]], source: Path, target: Path) -> None:
    if any(map(uses_external_data, model.graph.initializer)) and source.resolve().parent != target.resolve().parent:
        raise SplitcheckError(
            f"{source.name} keeps its weights in files beside it. Write the corrected copy into the same folder."
        )
    changed_names = {name for change in changes.values() for name in change}
    if changed_names and opset(model) < COORDINATES_OPSET:  # onnx's converter would change what each Resize computes
        raise SplitcheckError(
            f"{source.name} has opset {opset(model)}, whose Resize lacks the attributes that need correcting. "
            f"Export it with opset {ANTIALIAS_OPSET}, or leave out --write-onnx to see the mismatches."
        )
    if opset(model) < ANTIALIAS_OPSET and "antialias" in changed_names:
        try:
            model = onnx.version_converter.convert_version(model, ANTIALIAS_OPSET)
        except Exception as error:
            raise SplitcheckError(
                f"Antialiasing needs opset {ANTIALIAS_OPSET}, and {source.name} does not convert ({brief(error)}). "
                "Export it with that opset."
            ) from error
    for number, node in enumerate(resize_nodes(model)):
        _set_attributes(node, changes.get(number, {}))
    if all(entry.key != overwrite.ONNX_MARK for entry in model.metadata_props):
        model.metadata_props.add(key=overwrite.ONNX_MARK, value="yes")
    with files.replacing(target) as scratch:
        scratch.write_bytes(model.SerializeToString())


def _set_attributes(node: onnx.NodeProto, changed: dict[str, Any]) -> None:
    kept = [attribute for attribute in node.attribute if attribute.name not in changed]
    del node.attribute[:]
    node.attribute.extend([*kept, *(onnx.helper.make_attribute(name, value) for name, value in changed.items())])
