"""The one step that can pass an output which is past its limit. The real error stays, and the excuse goes beside it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from splitcheck.stages.verify.deciding.compare import Comparison
from splitcheck.stages.verify.deciding.distance import Piece
from splitcheck.stages.verify.deciding.ties import Flips

_NOISE = 10
"""An error is noise if PyTorch's own float32 is within this factor as far from float64."""
_MOST_STEPS = 3


@dataclass(frozen=True)
class Evidence:
    """What further runs have shown about one output."""

    flips: Sequence[Flips] = ()
    """At the steps on the way to it."""
    without_ties: Comparison | None = None
    """Of a run that was given the original's choices."""
    in_float64: Comparison | None = None
    """Of the original itself, where the output is computed in float32."""

    @property
    def are_flips_the_cause(self) -> bool:
        if not self.flips or self.without_ties is None:
            return False
        return excuse(self.without_ties, Evidence()).fault is None


def excuse(comparison: Comparison, evidence: Evidence) -> Comparison:
    if comparison.fault is None:
        return comparison
    if why := _why_it_is_small(comparison, evidence.in_float64):
        return replace(comparison, output=replace(comparison.output, excuse=why), fault=None)
    if not evidence.are_flips_the_cause or any(flips.objection for flips in evidence.flips):
        return comparison
    assert evidence.without_ties
    error = evidence.without_ties.output.relative_error
    output = replace(comparison.output, error_without_ties=error)
    if comparison.limits.own is not None:
        return replace(comparison, output=output)
    output = replace(output, excuse=f"{error:.2g} without near ties")
    return replace(comparison, output=output, fault=None, note=_near_ties(evidence.flips))


def _why_it_is_small(comparison: Comparison, in_float64: Comparison | None) -> str | None:
    """Each piece that is past the limit needs an excuse of its own."""
    failing = [piece for piece in comparison.pieces if piece.relative_error > comparison.limits.relative]
    failing.sort(key=lambda piece: piece.relative_error, reverse=True)
    excuses = [_of_piece(piece, comparison, in_float64) for piece in failing]
    if excuses and all(excuses):
        return excuses[0]
    return None


def _of_piece(piece: Piece, comparison: Comparison, in_float64: Comparison | None) -> str | None:
    limits = comparison.limits
    if (error := piece.share_of(piece.excess)) <= limits.relative:
        return f"{error:.2g} without the differences of at most {limits.absolute:g}"
    if limits.own is not None:
        return None
    is_one_joined_number = piece.count == 1 and piece.label is not None
    typical = min(comparison.pieces[0].typical, 1)
    if is_one_joined_number and piece.error <= limits.relative * typical:
        return f"{piece.error / typical:.2g} of the values that this one number is joined to"
    for exact in in_float64.pieces if in_float64 else ():
        is_same = (exact.label, exact.is_large) == (piece.label, piece.is_large)
        if is_same and piece.relative_error <= _NOISE * exact.relative_error:
            return f"PyTorch's own float32 is {exact.relative_error:.2g} from float64"
    return None


def _near_ties(flips: Sequence[Flips]) -> str:
    steps = [str(found) for found in sorted(flips, key=lambda found: -found.count)[:_MOST_STEPS]]
    if len(flips) > _MOST_STEPS:
        steps.append(f"and fewer at {len(flips) - _MOST_STEPS:,} more steps")
    return f"Near ties change {'; '.join(steps)}."
