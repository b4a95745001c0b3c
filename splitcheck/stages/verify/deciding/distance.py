"""How far one tensor is from another, piece by piece."""

import itertools
import math
from collections.abc import Sequence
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
    """Some of the finite values."""

    count: int
    norm: float
    error: float
    """The L2 norm of the differences."""
    excess: float
    """That of the differences that are past the absolute limit."""
    unequal: int
    label: int | None = None
    """None for several pieces taken together."""
    is_large: bool = False
    """It lies far above the other values of its label."""

    @classmethod
    def of_all(cls, pieces: Sequence["Piece"]) -> "Piece":
        return cls(
            count=sum(piece.count for piece in pieces),
            norm=math.hypot(*(piece.norm for piece in pieces)),
            error=math.hypot(*(piece.error for piece in pieces)),
            excess=math.hypot(*(piece.excess for piece in pieces)),
            unequal=sum(piece.unequal for piece in pieces),
        )

    @property
    def typical(self) -> float:
        """The root of the mean square."""
        return self.norm / math.sqrt(self.count or 1)

    @property
    def relative_error(self) -> float:
        return self.share_of(self.error)

    def share_of(self, error: float) -> float:
        """Of the norm. Any error in what should be zeros is all of it."""
        if not self.norm:
            return float(error > 0)
        return error / self.norm


@dataclass(frozen=True)
class Distance:
    pieces: list[Piece]
    new_non_finite: int
    lost_non_finite: int


def distance(expected: Tensor, actual: Tensor, labels: Tensor | None, absolute_limit: float) -> Distance:
    is_complex = expected.is_complex() or actual.is_complex()
    wide = torch.complex128 if is_complex else torch.float64
    large = least_large_value(expected)
    if labels is None:
        labels = torch.zeros((), dtype=torch.int16).expand(expected.shape)
    slots = 2 * (int(labels.max()) + 1) if labels.numel() else 0
    sums = torch.zeros(5, slots, dtype=torch.float64)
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
        sizes = wanted.abs()
        errors = (wanted - got).abs()
        excess = errors.where(errors > absolute_limit, 0)
        places = own_labels.long() * 2 + (sizes >= large)
        for row, weights in enumerate((None, unequal.double(), sizes.square(), errors.square(), excess.square())):
            sums[row] += places.bincount(weights, minlength=slots)
    rows = torch.cat([sums[:2], sums[2:].sqrt()]).T.tolist()
    pieces = [
        Piece(int(count), norm, error, beyond, int(changed), label=slot // 2, is_large=bool(slot % 2))
        for slot, (count, changed, norm, error, beyond) in enumerate(rows)
        if count
    ]
    return Distance(pieces, new, lost)


def least_large_value(tensor: Tensor) -> float:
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
