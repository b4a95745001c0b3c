"""One output of the compiled model, against the reference's. The error that it finds is the one that is shown."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from splitcheck.graph.execution.difference import chunks, largest_error
from splitcheck.graph.nodes import dtype_name
from splitcheck.report import Output, human_text
from splitcheck.stages.verify.deciding.closeness import as_tensor, like
from splitcheck.stages.verify.deciding.distance import Piece, distance

LIMITS = {None: 0.001, torch.float16: 0.01, torch.bfloat16: 0.05, torch.int8: 0.1, torch.float8_e4m3fn: 0.12}
"""On the relative error of an output, by the coarsest type on the way to it. None stands for float32."""
_OUTLIER = 5
"""After an overflow, no single value may be off by this many times the limit."""


@dataclass(frozen=True)
class Limits:
    default: float = LIMITS[None]
    """On the relative error."""
    own: float | None = None
    """The user's, in place of that."""
    absolute: float = 0.0

    @property
    def relative(self) -> float:
        if self.own is None:
            return self.default
        return self.own


@dataclass(frozen=True)
class Part:
    """Values that were joined or masked into an output."""

    name: str | None = None
    is_exact: bool = False
    """They are indices or truth values, which are not rounded."""


@dataclass(frozen=True)
class Expected:
    name: str
    value: Any
    limits: Limits = Limits()
    labels: Tensor | None = None
    """For each value, the part that it belongs to. With none, all belong to part 0."""
    parts: Mapping[int, Part] = field(default_factory=lambda: {0: Part()})
    dtype: torch.dtype | None = None
    """The type that the model declares. The value may have been widened."""


@dataclass(frozen=True)
class Comparison:
    output: Output
    limits: Limits
    fault: str | None = None
    why_no_proof: str | None = None
    """Set where the reference's values would match nearly anything."""
    pieces: tuple[Piece, ...] = ()
    """The whole and then its pieces, where nothing is amiss but the size of their errors."""
    note: str | None = None

    @property
    def severity(self) -> tuple[bool, bool, float]:
        """For finding the worst."""
        error = self.output.relative_error
        share = math.inf if error is None else error / self.limits.default
        return self.fault is not None, self.output.excuse is not None, share


def compare(expected: Expected, value: Any, has_overflowed: bool = False) -> Comparison:
    """`has_overflowed` says that a value on the way to this output has."""
    given = as_tensor(value)
    actual = like(given, given)
    wanted = like(expected.value, actual)
    output = Output(expected.name, dtype_name(given.dtype), relative_error=None, non_finite=0)
    if not isinstance(expected.value, Tensor):
        output = replace(output, dtype=type(expected.value).__name__)
    if expected.dtype not in (None, given.dtype):
        output = replace(output, original_dtype=dtype_name(expected.dtype))
    found = Comparison(output, expected.limits, why_no_proof=_why_no_proof(wanted))
    if wanted.shape != actual.shape:
        shapes = f"{list(actual.shape)}, and the original's has {list(wanted.shape)}"
        return replace(found, fault=f"{expected.name} has the shape {shapes}")
    apart = distance(wanted, actual, expected.labels, expected.limits.absolute)
    if count := apart.new_non_finite:
        fault = f"{expected.name} has {human_text.count(count, 'new NaN or infinite value')}"
        return replace(found, output=replace(output, non_finite=count), fault=fault)
    if apart.lost_non_finite:
        return replace(found, fault=f"{expected.name} lacks a NaN or an infinity that the original's has")
    found = replace(found, output=replace(output, absolute_error=largest_error(wanted, actual)))
    indices = [piece for piece in apart.pieces if expected.parts[piece.label or 0].is_exact]
    quantities = [piece for piece in apart.pieces if not expected.parts[piece.label or 0].is_exact]
    worst = worst_of([_of_indices(found, Piece.of_all(indices)), _of_quantities(found, quantities, expected)])
    if has_overflowed and quantities and (count := _spoilt_values(wanted, actual, quantities, expected.limits)):
        fault = f"{count:,} of the {wanted.numel():,} values of {expected.name} are wrong"
        return replace(worst, fault=worst.fault or fault, pieces=())
    return worst


def worst_of(comparisons: Sequence[Comparison]) -> Comparison:
    """Of one output. An excuse must then hold for the pieces of them all."""
    worst = max(comparisons, key=lambda comparison: comparison.severity)
    if any(comparison.fault and not comparison.pieces for comparison in comparisons):
        return replace(worst, pieces=())
    return replace(worst, pieces=tuple(piece for comparison in comparisons for piece in comparison.pieces))


def _of_indices(found: Comparison, indices: Piece) -> Comparison:
    share = indices.unequal / max(indices.count, 1)
    found = replace(found, output=replace(found.output, relative_error=share))
    if share > (found.limits.own or 0):
        return replace(found, fault=f"{share:.2%} of the values of {found.output.name} differ")
    return found


def _of_quantities(found: Comparison, pieces: list[Piece], expected: Expected) -> Comparison:
    """A piece of zeros has no scale of its own, so it takes that of the whole, or 1 if that is less."""
    whole = Piece.of_all(pieces)
    judged = [whole]
    if len(pieces) > 1:
        scale = min(whole.typical, 1)
        judged += [replace(piece, norm=piece.norm or scale * math.sqrt(piece.count)) for piece in pieces]
    worst = max(judged, key=lambda piece: piece.relative_error)
    error = worst.relative_error
    where = _piece_name(worst, expected)
    output = replace(found.output, relative_error=error, piece=where)
    found = replace(found, output=output, pieces=tuple(judged))
    limit = expected.limits.relative
    if error <= limit:
        return found
    inside = f" in {where}" if where else ""
    digits = 2 if error > 1.05 * limit else 4  # or it would read as the limit itself
    return replace(
        found, fault=f"{output.name} has a relative error of {error:.{digits}g}{inside}, and the limit is {limit:g}"
    )


def _piece_name(piece: Piece, expected: Expected) -> str | None:
    if piece.label is None:
        return None
    if name := expected.parts[piece.label].name:
        return f"the values from {name}"
    if piece.is_large:
        return "its largest values"
    return "the values beside its largest"


def _spoilt_values(expected: Tensor, actual: Tensor, pieces: list[Piece], limits: Limits) -> int:
    """An overflow can spoil so few values that no norm shows it."""
    share = _OUTLIER * limits.default
    typical = min((piece.typical for piece in pieces if piece.norm), default=0)
    count = 0
    for wanted, got in chunks(expected, actual):
        allowed = share * wanted.float().abs() + max(share * typical, limits.absolute)
        count += int(((wanted.float() - got.float()).abs() > allowed).sum())
    return count


def _why_no_proof(expected: Tensor) -> str | None:
    if not expected.numel():
        return "is empty"
    if expected.isnan().all():
        return "is all NaN in the original too"
    return None
