"""How far one tensor is from another, piece by piece."""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from splitcheck.graph.execution.difference import chunks

_GAP = 5
_LEAST_MASK = 6
"""Powers of two. Values above 2⁶ that lie 2⁵ clear of all the others are a piece of their own, as a mask is."""
_EXPONENTS = 2200


@dataclass(frozen=True)
class Piece:
    label: int
    is_large: bool
    """It lies far above the other values of its label."""
    count: int
    norm: float
    error: float
    """The L2 norm of the difference."""
    unequal: int


@dataclass(frozen=True)
class Distance:
    """Between the finite values."""

    pieces: list[Piece]
    new_non_finite: int
    lost_non_finite: int


def distance(expected: Tensor, actual: Tensor, labels: Tensor | None) -> Distance:
    is_complex = expected.is_complex() or actual.is_complex()
    wide = torch.complex128 if is_complex else torch.float64
    large = _least_large_value(expected)
    if labels is None:
        labels = torch.zeros((), dtype=torch.int16).expand(expected.shape)
    sums = torch.zeros(4, 2 * (int(labels.max()) + 1) if labels.numel() else 0, dtype=torch.float64)
    new = 0
    lost = 0
    for wanted, got, own_labels in chunks(expected, actual, labels):
        unequal = wanted != got
        wanted = wanted.to(wide)
        got = got.to(wide)
        if not (wanted + got).sum().isfinite():
            is_same = (wanted == got) | (wanted.isnan() & got.isnan())
            new += int((~got.isfinite() & ~is_same).sum())
            lost += int((~wanted.isfinite() & got.isfinite()).sum())
            is_finite = wanted.isfinite() & got.isfinite()
            wanted, got, own_labels, unequal = (part[is_finite] for part in (wanted, got, own_labels, unequal))
        places = own_labels.long() * 2 + (wanted.abs() >= large)
        for row, weights in enumerate((None, wanted.abs().square(), (wanted - got).abs().square(), unequal.double())):
            sums[row] += places.bincount(weights, minlength=sums.shape[1])
    pieces = [
        Piece(place // 2, bool(place % 2), int(count), math.sqrt(squares), math.sqrt(errors), int(unequal_count))
        for place, (count, squares, errors, unequal_count) in enumerate(sums.T.tolist())
        if count
    ]
    return Distance(pieces, new, lost)


def outliers(expected: Tensor, actual: Tensor, share: float, typical: float) -> int:
    """How many values are off by more than a share of their own size and the typical one together."""
    pairs = ((wanted.float(), got.float()) for wanted, got in chunks(expected, actual))
    return sum(int(((wanted - got).abs() > share * (wanted.abs() + typical)).sum()) for wanted, got in pairs)


def _least_large_value(tensor: Tensor) -> float:
    """Where the values fall into two groups that lie far apart: the start of the upper one. Otherwise infinity."""
    if not tensor.is_floating_point():
        return math.inf
    is_present = torch.zeros(_EXPONENTS, dtype=torch.bool)
    for (values,) in chunks(tensor):
        counted = values[values.isfinite() & (values != 0)].double()
        is_present[counted.frexp().exponent.long() + _EXPONENTS // 2] = True
    exponents = (is_present.nonzero()[:, 0] - _EXPONENTS // 2).tolist()
    for below, above in itertools.pairwise(exponents):
        if above - below > _GAP and above > _LEAST_MASK:
            return float(2.0 ** (above - 1))
    return math.inf
