"""Built and timed engines."""

from collections.abc import Iterator

from splitcheck.render.blocks import Block, Heading, Item, Items, Line, Table, Tone
from splitcheck.report import Build, Difference, ModelReport, Timing, human_text

_WHAT_IS_TIMED = (
    "Each figure is the latency of one request, with a wait after each. Eager is timed without autocast, and with "
    "PyTorch's default of TF32 in float32 convolutions. The outputs that engines are compared with have no TF32."
)


def builds(model: ModelReport) -> Iterator[Block]:
    if all(result.builds is None for result in model.results):
        return
    yield Heading("Builds")
    rows: list[tuple[str, ...]] = []
    for result in model.results:
        name = human_text.starred(result)
        built = [(name, str(number), *_build(build)) for number, build in enumerate(result.builds or (), 1)]
        rows += built or [(name, "", "no engine to build", "", "")]
    yield Table(("policy", ">engine", "result", ">size", ">time"), tuple(rows))


def timings(model: ModelReport) -> Iterator[Block]:
    if model.eager is None:
        return
    timed = [(human_text.starred(result), result.timing) for result in model.results if result.timing]
    yield Heading(f"Timing on {platform(timed[0][1] if timed else model.eager)}")
    if any(timing.runtime == "Python" for _, timing in timed):
        yield Line("An installed torch-tensorrt has the C++ runtime, in which a cut may cost less.", "warn")
    rows = tuple(_timing(name, timing) for name, timing in [("eager", model.eager), *timed])
    yield Table(("variant", ">median ms", ">10% to 90%", ">activations", ">peak"), rows)
    yield Line(_WHAT_IS_TIMED, "quiet")
    yield Items(tuple(Item(Line(name), tuple(conclusions(timing))) for name, timing in timed))


def platform(timing: Timing) -> str:
    if timing.runtime is None:
        return timing.device
    return f"{timing.device}, with TensorRT {timing.tensorrt} and the {timing.runtime} runtime"


def difference(found: Difference) -> str:
    if found.identical:
        return "bit for bit the same"
    if found.max_error is None:
        return "different in shape, or in NaN or infinite values"
    text = f"off by up to {found.max_error:.2g}"
    if found.uint8_flips is not None:
        text += f", and {found.uint8_flips:.3%} of uint8 values changed"
    return text


def _build(build: Build) -> tuple[str, str, str]:
    if build.unchecked:
        return "unchecked", "", ""
    if not build.ok:
        return "refused by TensorRT-RTX only" if build.rtx_only else "FAILED", "", ""
    return "built", human_text.size(build.bytes), "as above" if build.reused else f"{build.seconds:.1f} s"


def _timing(name: str, timing: Timing) -> tuple[str, ...]:
    memory = ("" if used is None else human_text.size(used) for used in (timing.activation_bytes, timing.peak_bytes))
    label = f"{name}, CUDA graphs" if timing.cuda_graphs else name
    return label, f"{timing.median_ms:.3f}", f"{timing.p10_ms:.3f} to {timing.p90_ms:.3f}", *memory


def conclusions(timing: Timing) -> Iterator[Line]:
    for speedup in timing.speedups:
        figures = f"{speedup.ratio:.2f}× (95% interval {speedup.low:.2f} to {speedup.high:.2f})"
        tone: Tone = "good" if speedup.verdict == "faster" else "plain"
        yield Line(f"Against {speedup.over}: {speedup.verdict}, {figures}", tone)
    if timing.against_eager:
        yield Line(f"Outputs against eager: {difference(timing.against_eager)}")
