"""Comparing what the compiled model gave with what the original did."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.execution.difference import is_inexact
from splitcheck.graph.execution.on_host import Outcome
from splitcheck.report import Output, human_text
from splitcheck.stages.verify.closeness import like, spacing
from splitcheck.stages.verify.distance import Distance, Piece, distance, outliers
from splitcheck.stages.verify.original import OriginalRun
from splitcheck.stages.verify.outputs import LIMITS, Outputs, Watched, holds_positions, is_quantity

NEGLIGIBLE = 1e-6
"""A share of the outputs' scale. A difference below it is no fault, even in an output that is as small."""
_OUTLIER = 5
"""After an overflow, no single value may be off by this many times the limit."""


@dataclass(frozen=True)
class Comparison:
    watched: Watched
    output: Output
    fault: str | None = None
    why_no_proof: str | None = None
    """Set where the original's values would match nearly anything."""
    has_indices: bool = False
    overflow: Node | None = None
    """Set where the fault is that an overflow has reached a few values."""
    is_negligible: bool = False
    """It is past its limit, by a difference that is far below the outputs' scale."""

    @property
    def severity(self) -> tuple[bool, float]:
        """For finding the worst."""
        error = self.output.relative_error
        return self.fault is not None, math.inf if error is None else error / LIMITS[self.watched.half]


@dataclass(frozen=True)
class _Pair:
    watched: Watched
    expected: Tensor
    actual: Tensor
    output: Output
    distance: Distance | None
    """None where the shapes differ."""
    sources: list[Node | None]
    """Of the pieces, by label."""


def compare(
    outputs: Outputs, original: OriginalRun, actual: Outcome, overflowed: Collection[Node] = ()
) -> list[Comparison]:
    rows = outputs.pairs(original.case.inputs, original.outcome, actual)
    pairs = [_pair(watched, wanted, value, original) for watched, wanted, value in rows]
    sizes = [_typical(pair.distance.pieces) for pair in pairs if pair.distance and pair.expected.is_floating_point()]
    negligible = NEGLIGIBLE * min(max(sizes, default=0), 1)
    return [_judged(pair, outputs.inputs, negligible, overflowed) for pair in pairs]


def _pair(watched: Watched, wanted: Any, value: Any, original: OriginalRun) -> _Pair:
    given = _as_tensor(value)
    actual = like(given, given)
    if isinstance(wanted, Tensor):
        expected = like(wanted, actual)
        dtype = nodes.dtype_name(given.dtype)
    else:
        expected = like(_as_tensor(wanted).reshape(_shape_for_one(actual)), actual)
        dtype = type(wanted).__name__
    output = Output(watched.name, dtype, relative_error=None, non_finite=0, case=original.case.name)
    declared = nodes.dtype(watched.node)
    if declared not in (None, given.dtype):
        output = replace(output, original_dtype=nodes.dtype_name(declared))
    if expected.shape != actual.shape:
        return _Pair(watched, expected, actual, output, None, [])
    labels = original.pieces.labels_of(wanted)
    sources: list[Node | None] = [watched.node] if labels is None else original.pieces.sources
    return _Pair(watched, expected, actual, output, distance(expected, actual, labels), sources)


def _as_tensor(value: Any) -> Tensor:
    if isinstance(value, float):
        return torch.tensor(value, dtype=torch.float64)
    return torch.as_tensor(value)


def _shape_for_one(tensor: Tensor) -> tuple[int, ...]:
    if tensor.numel() != 1:
        return ()
    return tuple(tensor.shape)


def _judged(pair: _Pair, inputs: list[Node], negligible: float, overflowed: Collection[Node]) -> Comparison:
    watched = pair.watched
    found = Comparison(watched, pair.output, why_no_proof=_why_no_proof(pair.expected))
    if pair.distance is None:
        shapes = f"{list(pair.actual.shape)}, and the original's has {list(pair.expected.shape)}"
        return replace(found, fault=f"{watched.name} has the shape {shapes}")
    if count := pair.distance.new_non_finite:
        fault = f"{watched.name} has {human_text.count(count, 'new NaN or infinite value')}"
        return replace(found, output=replace(pair.output, non_finite=count), fault=fault)
    if pair.distance.lost_non_finite:
        return replace(found, fault=f"{watched.name} lacks a NaN or an infinity that the original's has")
    is_exact = {label: _is_exact(pair, label, inputs) for label in {piece.label for piece in pair.distance.pieces}}
    indices = [piece for piece in pair.distance.pieces if is_exact[piece.label]]
    quantities = [piece for piece in pair.distance.pieces if not is_exact[piece.label]]
    of_indices = _judged_indices(found, indices)
    of_quantities = _judged_quantities(found, pair, quantities, negligible)
    worst = max(of_indices, of_quantities, key=lambda comparison: comparison.severity)
    reaching = [node for node in overflowed if node in watched.upstream]
    if reaching and quantities and not worst.fault:
        return _with_overflow_judged(worst, pair, quantities, reaching[0])
    return worst


def _is_exact(pair: _Pair, label: int, inputs: list[Node]) -> bool:
    source = pair.sources[label]
    if is_inexact(pair.expected):
        return source is not None and holds_positions(source)
    return not is_quantity(pair.watched.node, inputs) or (source is not None and not is_quantity(source, inputs))


def _judged_indices(found: Comparison, pieces: list[Piece]) -> Comparison:
    share = sum(piece.unequal for piece in pieces) / max(sum(piece.count for piece in pieces), 1)
    found = replace(found, output=replace(found.output, relative_error=share), has_indices=bool(pieces))
    if share > (found.watched.own_limit or 0):
        return replace(found, fault=f"{share:.2%} of the values of {found.watched.name} differ")
    return found


def _judged_quantities(found: Comparison, pair: _Pair, pieces: list[Piece], negligible: float) -> Comparison:
    watched = found.watched
    error, piece = _largest_error(pieces)
    where = _piece_name(piece, pair.sources) if piece else None
    found = replace(found, output=replace(found.output, relative_error=error, piece=where))
    if error <= watched.limit:
        return found
    typical_error = math.hypot(*(piece.error for piece in pieces)) / math.sqrt(sum(piece.count for piece in pieces))
    if watched.own_limit is None and typical_error <= max(negligible, spacing(nodes.dtype(watched.node))):
        return replace(found, is_negligible=True)
    inside = f" in {where}" if where else ""
    digits = 2 if error > 1.05 * watched.limit else 4  # or it would read as the limit itself
    return replace(
        found,
        fault=f"{watched.name} has a relative error of {error:.{digits}g}{inside}, and the limit is {watched.limit:g}",
    )


def _largest_error(pieces: list[Piece]) -> tuple[float, Piece | None]:
    """The relative error of the whole, or that of a piece if it is larger.

    A few values that lie near zero by chance would have a large one. So a piece counts as at least one typical value.
    """
    error = math.hypot(*(piece.error for piece in pieces))
    norm = math.hypot(*(piece.norm for piece in pieces))
    largest: tuple[float, Piece | None] = (error / norm if norm else float(error > 0), None)
    least_norm = min(_typical(pieces), 1)
    if len(pieces) <= 1:
        return largest
    for piece in pieces:
        if piece.norm and (own := piece.error / max(piece.norm, least_norm)) > largest[0]:
            largest = own, piece
    return largest


def _typical(pieces: list[Piece]) -> float:
    """The root of the mean square."""
    return math.hypot(*(piece.norm for piece in pieces)) / math.sqrt(sum(piece.count for piece in pieces) or 1)


def _piece_name(piece: Piece, sources: list[Node | None]) -> str:
    source = sources[piece.label]
    if len(sources) == 1 or source is None:
        if piece.is_large:
            return "its largest values"
        return "the values beside its largest"
    return f"the values from {nodes.op_name(nodes.producer(source))}"


def _with_overflow_judged(found: Comparison, pair: _Pair, pieces: list[Piece], overflow: Node) -> Comparison:
    """An overflow can spoil so few values that no norm shows it."""
    typical = min((_typical([piece]) for piece in pieces if piece.norm), default=0)
    count = outliers(pair.expected, pair.actual, _OUTLIER * LIMITS[pair.watched.half], typical)
    if not count:
        return found
    fault = f"{count:,} of the {pair.expected.numel():,} values of {pair.watched.name} are wrong"
    return replace(found, fault=fault, overflow=overflow)


def _why_no_proof(expected: Tensor) -> str | None:
    if not expected.numel():
        return "is empty"
    if expected.isnan().all():
        return "is all NaN in the original too"
    return None
