"""How other libraries resize, in terms of the same weights, and which calls make two of them agree."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from splitcheck.graph.resize.weights import (
    Array,
    Axis,
    Filter,
    Mode,
    Sampling,
    pytorch_filter,
    pytorch_sampling,
    resample,
    taps,
)


@dataclass(frozen=True)
class Convention:
    """A whole two-axis resize."""

    call: str
    kernel: Filter
    rows: Sampling
    columns: Sampling
    precision: type = np.float64
    """What pixel positions are computed in."""

    def apply(self, image: Array) -> Array:
        return resample(image, *(taps(axis, self.kernel, self.precision) for axis in (self.rows, self.columns)))


def pytorch(axes: tuple[Axis, Axis], mode: Mode, antialias: bool) -> Convention:
    call = f'F.interpolate(x, ({axes[0].size_out}, {axes[1].size_out}), mode="{mode}", antialias={antialias})'
    rows, columns = (pytorch_sampling(axis, antialias) for axis in axes)
    return Convention(call, pytorch_filter(mode, antialias), rows, columns)


def libraries(axes: tuple[Axis, Axis], mode: Mode) -> dict[str, list[Convention]]:
    """Each library's ways to do a resize of these sizes, on float data. The first is what it does by default."""
    height, width = (axis.size_out for axis in axes)

    def way(call: str, antialias: bool, precision: type, kernel: Filter | None = None) -> Convention:
        rows, columns = (pytorch_sampling(axis, antialias) for axis in _plain(axes))
        return Convention(call, kernel or Filter(mode), rows, columns, precision)

    jax = f'jax.image.resize(x, shape, "{mode}"'
    tensorflow = f'tf.image.resize(x, ({height}, {width}), "{mode}"'
    opencv = f"cv2.resize(x, ({width}, {height}), interpolation=cv2.INTER_{mode[2:].upper()})"
    return {
        "pillow": [way(f"image.resize(({width}, {height}), Image.{mode.upper()})", True, np.float64)],
        "jax": [way(f"{jax})", True, np.float32), way(f"{jax}, antialias=False)", False, np.float32)],
        "tensorflow": [
            way(f"{tensorflow})", False, np.float32, Filter(mode, table=1024 if mode == "bicubic" else None)),
            way(f"{tensorflow}, antialias=True)", True, np.float32),
        ],
        "opencv": [way(opencv, False, np.float64, pytorch_filter(mode, False))],
    }


def causes(ours: Convention, theirs: Convention) -> tuple[str, ...]:
    """What makes two conventions differ at these sizes. Empty where they agree."""
    pairs = ((ours.rows, theirs.rows), (ours.columns, theirs.columns))
    stretched = any(a.stretch > 1 and b.stretch > 1 for a, b in pairs)
    is_cubic = ours.kernel.mode == "bicubic"
    differing = {
        "antialiasing": any((a.stretch > 1) != (b.stretch > 1) for a, b in pairs),
        "coefficient": is_cubic and ours.kernel.coefficient != theirs.kernel.coefficient,
        "edges": (is_cubic or stretched) and ours.kernel.edges != theirs.kernel.edges,
        "pixel positions": not all(_close(a.step, b.step) and _close(a.shift, b.shift) for a, b in pairs),
        "weights from a table": ours.kernel.table != theirs.kernel.table,
    }
    return tuple(name for name, differs in differing.items() if differs)


def matching_calls(model: Convention, ways: list[Convention], axes: tuple[Axis, Axis]) -> Iterator[str]:
    """Changes on one side that make the two agree; failing those, a change on both."""
    if not causes(model, ways[0]):
        return
    choices = [pytorch(_plain(axes), model.kernel.mode, antialias) for antialias in (True, False)]
    one_side = [f"there: {way.call}" for way in ways if not causes(model, way)]
    one_side += [f"in the model: {choice.call}" for choice in choices if not causes(choice, ways[0])][:1]
    both = [(choice, way) for way in ways for choice in choices if not causes(choice, way)]
    yield from one_side or [f"in the model: {choice.call}, and there: {way.call}" for choice, way in both[:1]]


def _plain(axes: tuple[Axis, Axis]) -> tuple[Axis, Axis]:
    return Axis(axes[0].size_in, axes[0].size_out), Axis(axes[1].size_in, axes[1].size_out)


def _close(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=2e-7, abs_tol=1e-9)
