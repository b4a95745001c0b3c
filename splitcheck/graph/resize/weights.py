"""Separable resize weights: for each output pixel of one axis, the input pixels it reads and their shares."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Mode = Literal["bilinear", "bicubic"]
RADIUS = {"bilinear": 1.0, "bicubic": 2.0}
POSITION_SLACK = 2**-21
"""How far two right resizes may differ, as a share of the largest value, per pixel of the image's height and width.

Kernels round a pixel's position in different ways, and by more the further out it lies.
"""


@dataclass(frozen=True)
class Axis:
    """One axis of a PyTorch resize, as its node gives it."""

    size_in: int
    size_out: int
    align_corners: bool = False
    scale: float | None = None

    @property
    def step(self) -> float:
        """Input pixels per output pixel."""
        if self.align_corners:
            if self.size_out > 1:
                return (self.size_in - 1) / (self.size_out - 1)
            return 0.0
        if self.scale:
            return 1 / self.scale
        return self.size_in / self.size_out


@dataclass(frozen=True)
class Sampling:
    """Where output pixels lie on the input: pixel `i` has its centre at `step * (i + 0.5) + shift`."""

    size_in: int
    size_out: int
    step: float
    shift: float = 0.0
    stretch: float = 1.0
    """How much wider than its natural size the filter is. Above 1, it antialiases."""

    def centres(self, precision: type = np.float64) -> Array:
        pixels: Array = np.arange(self.size_out, dtype=precision) + precision(0.5)
        return np.asarray(precision(self.step) * pixels + precision(self.shift), dtype=np.float64)


@dataclass(frozen=True)
class Filter:
    mode: Mode
    coefficient: float = -0.5
    edges: Literal["cut", "repeat"] = "cut"
    table: int | None = None
    """Positions between two pixels are rounded to this many steps, where a library looks its weights up."""


class Taps(NamedTuple):
    """Each array has one row per output pixel. A row is padded to the widest window with zero weights."""

    indices: Array
    weights: Array
    in_window: Array

    def along(self, dim: int) -> "Taps":
        """With weights and mask shaped to multiply an NCHW image whose `dim` was gathered into these windows."""
        shape = (1,) * dim + self.weights.shape + (1,) * (3 - dim)
        return Taps(self.indices, self.weights.reshape(shape), self.in_window.reshape(shape))


def pytorch_sampling(axis: Axis, antialias: bool) -> Sampling:
    # With antialias=True, align_corners changes the step and leaves the centres at half pixels.
    shift = (1 - axis.step) / 2 if axis.align_corners and not antialias else 0.0
    return Sampling(axis.size_in, axis.size_out, axis.step, shift, max(axis.step, 1.0) if antialias else 1.0)


def pytorch_filter(mode: Mode, antialias: bool) -> Filter:
    if antialias:
        return Filter(mode)
    return Filter(mode, -0.75, "repeat")


def tap_count(axis: Axis, mode: Mode, antialias: bool = True) -> int:
    """The input pixels in the widest window of one output pixel."""
    return int(taps(pytorch_sampling(axis, antialias), pytorch_filter(mode, antialias)).indices.shape[1])


def taps(sampling: Sampling, kernel: Filter, precision: type = np.float64) -> Taps:
    """The weights in float64, from pixel positions that are computed in `precision`."""
    centres = sampling.centres(precision)
    if kernel.table:
        centres = np.round((centres - 0.5) * kernel.table) / kernel.table + 0.5
    support = RADIUS[kernel.mode] * sampling.stretch
    pixels, in_window = _windows(centres - support, centres + support, sampling.size_in, kernel.edges)
    x = np.abs(pixels + 0.5 - centres[:, None]) / sampling.stretch
    a = kernel.coefficient
    if kernel.mode == "bilinear":
        weights = np.maximum(1 - x, 0)
    else:
        weights = np.select([x < 1, x < 2], [((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a])
    return _normalised(pixels, weights, in_window, sampling.size_in)


def cuda_taps(axis: Axis, mode: Mode) -> Taps:
    """The weights of PyTorch's antialiasing CUDA kernel for float32, step by step as its machine code has them.

    The kernel's source computes a pixel's centre, but the compiler fuses that product into each use, so it is never
    rounded. The CPU kernel does round it, and has other weights.
    """
    f32 = np.float32
    step = f32(axis.step)
    stretch = max(step, f32(1))
    support = f32(RADIUS[mode]) * stretch
    halves = np.arange(axis.size_out, dtype=f32) + f32(0.5)
    pixels, in_window = _windows(_fused(halves, step, -support), _fused(halves, step, support), axis.size_in, "cut")
    first = _fused(-halves[:, None], step, pixels[:, :1])
    x = np.abs((np.arange(pixels.shape[1], dtype=f32) + first + f32(0.5)) * f32(1 / float(stretch)))
    if mode == "bilinear":
        weights = np.maximum(1 - x, 0)
    else:
        near = _fused(_fused(x, 1.5, -2.5) * x, x, 1)
        far = _fused(_fused(x - 5, x, 8), x, -4) * f32(-0.5)
        weights = np.select([x < 1, x < 2], [near, far], f32(0))
    return _normalised(pixels, weights, in_window, axis.size_in)


def cuda_resize(image: Array, axes: tuple[Axis, Axis], mode: Mode) -> Array:
    """PyTorch's antialiasing CUDA kernel, simulated."""
    return resample(image, cuda_taps(axes[0], mode), cuda_taps(axes[1], mode))


def resample(image: Array, rows: Taps, columns: Taps) -> Array:
    """Resize the last two axes in the image's own float type, width first, summing the taps in order."""
    for indices, weights, in_window in (columns, rows):
        total = np.zeros((*image.shape[:-1], len(indices)), image.dtype)
        for pixel, share, inside in zip(indices.T, weights.astype(image.dtype).T, in_window.T, strict=True):
            total = _fused(np.where(inside, image[..., pixel], 0), share, total)  # infinity times zero is NaN
        image = total.swapaxes(-1, -2)
    return image


def _fused(a: Array, b: Any, c: Any) -> Array:
    """`a * b + c` rounded once. The product of two float32 values is exact in float64."""
    return np.asarray(a.astype(np.float64) * b + c, dtype=a.dtype)


def _windows(lower: Array, upper: Array, size_in: int, edges: str) -> tuple[Array, Array]:
    """The pixels between each pair of bounds, in rows of one length, and which of them are not padding."""
    start, stop = (np.floor(bound + 0.5).astype(np.int64) for bound in (lower, upper))
    if edges == "cut":
        start = np.maximum(start, 0)
        stop = np.minimum(stop, size_in)
    pixels = start[:, None] + np.arange(max(int((stop - start).max()), 1))
    return pixels, pixels < stop[:, None]


def _normalised(pixels: Array, weights: Array, in_window: Array, size_in: int) -> Taps:
    weights = weights * in_window
    total = np.cumsum(weights, axis=1)[:, -1:]  # in order, as the kernels sum; np.sum goes pairwise
    return Taps(np.clip(pixels, 0, size_in - 1), weights / np.where(total == 0, 1, total), in_window)
