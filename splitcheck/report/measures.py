"""Timings, and what a resize does to the numbers."""

from dataclasses import dataclass
from typing import Literal

from splitcheck.report.partition import Caution, Source, Tensor

FLOAT64_WEIGHTS = "tensorrt-float64-weights"
FLOAT32_WEIGHTS = "tensorrt-float32-weights"
CPU_KERNEL = "pytorch-cpu"
CPU_UINT8_KERNEL = "pytorch-cpu-uint8"
"""Keys of `Resize.against`."""


@dataclass(frozen=True)
class Difference:
    """How the outputs of two runs differ."""

    identical: bool
    max_error: float | None
    """None where no number can say it: shapes differ, or only one side is NaN or infinite."""
    uint8_flips: float | None = None
    """The share of uint8 values that changed. None where no output is uint8."""


@dataclass(frozen=True)
class Speedup:
    over: str
    ratio: float
    low: float
    high: float
    verdict: Literal["faster", "slower", "no clear difference"]


@dataclass(frozen=True)
class Timing:
    device: str
    median_ms: float
    p10_ms: float
    p90_ms: float
    peak_bytes: int | None = None
    activation_bytes: int | None = None
    cuda_graphs: bool = False
    speedups: tuple[Speedup, ...] = ()
    against_eager: Difference | None = None
    tensorrt: str | None = None
    runtime: Literal["C++", "Python"] | None = None
    """Which of Torch-TensorRT's runtimes ran the engines. Like the version above, it is None for eager PyTorch."""


@dataclass(frozen=True)
class Spread:
    max: float
    mean: float
    uint8_flips: float


@dataclass(frozen=True)
class Comparison:
    """A resize done another way, against its reference."""

    max: float
    mean: float
    uint8_flips: float
    interior: Spread | None = None
    edge: Spread | None = None
    causes: tuple[str, ...] = ()
    match: tuple[str, ...] = ()
    """Calls that make the two sides agree."""
    heat: tuple[str, ...] = ()
    """A coarse map of the difference: rows of digits, where 9 is `max`."""
    model_outputs: Difference | None = None
    by_construction: bool = False
    """Both sides are the same computation, so the zeros here are no measurement."""


@dataclass(frozen=True)
class Resize:
    node: str
    op: str
    input: Tensor
    output: Tensor
    mode: str
    antialias: bool
    align_corners: bool
    cubic_coefficient: float | None
    edges: str
    taps: tuple[int, int]
    against: dict[str, Comparison]
    source: Source | None = None
    reference: Literal["simulated-cuda", "pytorch-cpu"] = "pytorch-cpu"
    """The kernel that the comparisons are with."""


@dataclass(frozen=True)
class OnnxCheck:
    file: str
    mismatches: tuple[Caution, ...]
    unpaired: tuple[str, ...]
    corrected: str | None = None
