"""The figures of a difference between two resized images."""

import numpy as np

from splitcheck.graph.resize.libraries import Convention
from splitcheck.graph.resize.weights import RADIUS, Array, Sampling
from splitcheck.report import Comparison, Spread

HEAT_CELLS = 24


def levels(image: Array) -> Array:
    """What the pixels become as uint8, in the image's own type."""
    return np.asarray(np.clip(np.rint(image), 0, 255))


def compare(expected: Array, actual: Array, *conventions: Convention) -> Comparison:
    """The edge band is where a window of any of the conventions reaches past the image."""
    error = np.abs(expected.astype(np.float64) - actual)
    flips = levels(expected) != levels(actual)
    edge = np.zeros(error.shape[-2:], bool)
    for convention in conventions:
        radius = RADIUS[convention.kernel.mode]
        edge |= _reaches_outside(convention.rows, radius)[:, None] | _reaches_outside(convention.columns, radius)

    def spread(where: Array) -> Spread | None:
        part = error[..., where]
        if not part.size:
            return None
        return Spread(float(part.max()), float(part.mean()), float(flips[..., where].mean()))

    return Comparison(
        float(error.max()), float(error.mean()), float(flips.mean()), spread(~edge), spread(edge), heat=_heat(error)
    )


def _reaches_outside(sampling: Sampling, radius: float) -> Array:
    centres = sampling.centres()
    support = radius * sampling.stretch
    return np.asarray((centres - support < -0.5) | (centres + support > sampling.size_in + 0.5))


def _heat(error: Array) -> tuple[str, ...]:
    """The largest error in each cell of a coarse grid."""
    cells = error.reshape(-1, *error.shape[-2:]).max(axis=0)
    for axis, size in enumerate(cells.shape):
        count = min(size, HEAT_CELLS)
        cells = np.maximum.reduceat(cells, np.arange(count) * size // count, axis)
    return tuple("".join(map(str, row)) for row in np.rint(cells * 9 / (cells.max() or 1)).astype(int))
