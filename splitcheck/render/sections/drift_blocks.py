"""What each resize does to the numbers."""

from collections.abc import Iterator
from dataclasses import replace

from splitcheck.render.blocks import Block, Heading, HeatMaps, Item, Items, Line, Table, quoted, titled
from splitcheck.render.sections.engine_blocks import difference
from splitcheck.report import CPU_UINT8_KERNEL, Comparison, ModelReport, Resize

_REFERENCES = {
    "simulated-cuda": "Differences are from PyTorch's CUDA kernel for float32, simulated on the CPU.",
    "pytorch-cpu": "Differences are from PyTorch's CPU kernel for float32.",
}


def blocks(model: ModelReport) -> Iterator[Block]:
    if model.resizes is None:
        return
    if not model.resizes:
        yield Line("The model has no bilinear or bicubic resize of a known size.")
    identical: dict[str, list[Resize]] = {}
    for resize in model.resizes:
        read, made = (replace(tensor, name="") for tensor in (resize.input, resize.output))
        identical.setdefault(repr(replace(resize, node="", source=None, input=read, output=made)), []).append(resize)
    for group in identical.values():
        yield from _resize(*group)
    if model.resizes:
        yield Line(
            "`changed` is the share of pixels that change level once rounded to uint8. The tensorrt rows are a CPU "
            "simulation of the weights: they do not see TensorRT's order of summing. The libraries' rows are computed "
            "from their conventions, for each one's default call.",
            "quiet",
        )
    if onnx := model.onnx:
        if not onnx.mismatches and not onnx.unpaired:
            yield Line(f"The Resize nodes of {onnx.file} agree with the model.", "good")
        if onnx.corrected:
            yield Line(f"Wrote {onnx.corrected}, with the attributes of each paired Resize node corrected.", "good")


def _resize(resize: Resize, *others: Resize) -> Iterator[Block]:
    yield Heading(titled(f"Resize {resize.node}", resize.source) + (f" ×{len(others) + 1}" if others else ""))
    yield from quoted(resize.source)
    if places := dict.fromkeys(str(other.source) for other in others if other.source not in (None, resize.source)):
        yield Line(f"The same resize is at {', '.join(places)}.", "quiet")
    facts = [
        resize.mode + (f" with coefficient {resize.cubic_coefficient}" if resize.cubic_coefficient else ""),
        "antialiased" if resize.antialias else "not antialiased",
        "kernel cut at the edges" if resize.edges == "cut" else "edge pixels repeated",
        "corners aligned" if resize.align_corners else "corners not aligned",
        f"{resize.taps[0]} × {resize.taps[1]} taps",
    ]
    yield Line(f"{resize.input} → {resize.output}: {', '.join(facts)}.")
    yield Line(_REFERENCES[resize.reference])
    if not resize.antialias:
        yield Line(
            "TensorRT's own resize layer takes this one. Its rows show the same convention at each precision.", "quiet"
        )
    measured = {name: row for name, row in resize.against.items() if not row.by_construction}
    rows = tuple((name, *_figures(row)) for name, row in measured.items())
    yield Table(("against", ">max", ">mean", ">changed", ">inner max", ">edge max"), rows)
    for name in resize.against:
        if name not in measured:
            yield Line(f"{name} is zero by construction, and not measured: it has the simulation's own weights.")
    if integer := resize.against.get(CPU_UINT8_KERNEL):
        yield Line(
            f"This resize works on uint8. Calling .float() before it and rounding after it changes "
            f"{integer.uint8_flips:.2%} of the pixels that PyTorch's integer kernel gives.",
            "warn",
        )
    yield Items(tuple(_explained(name, row) for name, row in measured.items() if row.causes or row.model_outputs))
    yield HeatMaps({f"{name}, up to {row.max:.2g}": row.heat for name, row in measured.items()})


def _figures(row: Comparison) -> tuple[str, ...]:
    inner, edge = (f"{part.max:.2g}" if part else "none" for part in (row.interior, row.edge))
    return f"{row.max:.2g}", f"{row.mean:.2g}", f"{row.uint8_flips:.2%}", inner, edge


def _explained(name: str, comparison: Comparison) -> Item:
    details = [Line(f"To match, {call}") for call in comparison.match]
    if comparison.model_outputs:
        details.append(Line(f"The model's outputs are {difference(comparison.model_outputs)}."))
    if comparison.causes:
        title = Line(f"{name} differs in {', '.join(comparison.causes)}", "warn")
    else:
        title = Line(name)
    return Item(title, tuple(details))
