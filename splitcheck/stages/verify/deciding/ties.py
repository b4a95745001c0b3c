"""Whether the choices that a step has made otherwise than the original are near ties."""

from dataclasses import dataclass

import torch
from torch import Tensor

from splitcheck.graph.execution.difference import largest_finite
from splitcheck.stages.verify.deciding.distance import least_large_value

RARE = 0.01
"""The largest share of a step's results that may flip. One flip is always rare."""
MEAN_REGRET = 0.03
WORST_REGRET = 0.15
"""How much worse a changed pick may be, as a share of the lead that the best candidate has over the median one."""


@dataclass(frozen=True)
class Flips:
    """How the compiled model's choices at one step differ from the original's."""

    place: str
    count: int
    total: int
    is_ranking: bool = False
    objection: str | None = None
    """Why they are no near ties."""

    def __str__(self) -> str:
        what = "picks of the ranking" if self.is_ranking else "results of"
        return f"{self.count:,} of {self.total:,} {what} {self.place}"


@dataclass(frozen=True)
class Candidates:
    """What a ranking chose among."""

    values: Tensor
    """With the candidates along the last axis, and the best the largest."""
    axis: int | None = None
    """Where the picks lie in the ranking's result. None where it is flat."""
    can_repeat: bool = False

    def objection(self, expected: Tensor, actual: Tensor) -> str | None:
        """Why the picks are not about as good as the expected ones."""
        regrets = self.regrets(expected, actual)
        if regrets is None:
            return "some are no candidate's position, or are picked twice"
        if not regrets.numel() or (regrets.mean() <= MEAN_REGRET and regrets.max() <= WORST_REGRET):
            return None
        return f"they are worse by {float(regrets.mean()):.0%} of the best candidate's lead, on average"

    def regrets(self, expected: Tensor, actual: Tensor) -> Tensor | None:
        """For each pick that has changed: how far its candidate is from the original's, against their spread.

        None where the picks are not a ranking's at all.
        """
        expected = self._rows(expected)
        actual = self._rows(actual)
        has_repeats = (actual.sort().values.diff() == 0).any() and not self.can_repeat
        if has_repeats or ((actual < 0) | (actual >= self.values.shape[-1])).any():
            return None
        wanted = self.values.gather(-1, expected)
        got = self.values.gather(-1, actual)
        gaps = (wanted - got).abs().where(wanted != got, 0)
        return (gaps / self._lead(wanted).clamp(min=1e-300))[expected != actual].nan_to_num(torch.inf)

    def _rows(self, indices: Tensor) -> Tensor:
        """A ranking's result, laid out as `values` is."""
        if self.axis is None:
            return indices.flatten().long()
        if indices.ndim < self.values.ndim:
            return indices.unsqueeze(-1).long()
        return indices.movedim(self.axis, -1).long()

    def _lead(self, picked: Tensor) -> Tensor:
        """Of the best candidate over the median one, or over the last pick if that lies further down.

        Masked candidates do not count. A row in which the lead is small gets the mean of all rows.
        """
        finite = self.values.where(self.values.isfinite(), -torch.inf)
        best = finite.amax(-1, keepdim=True)
        masked = -least_large_value(finite)
        median = finite.where(finite > masked, torch.nan).nanmedian(-1, keepdim=True).values
        last = picked.where(picked > masked, best).amin(-1, keepdim=True)
        lead = (best - median.minimum(last)).nan_to_num(0, 0, 0)
        return lead.clamp(min=float(lead.mean()))


@dataclass(frozen=True)
class Choice:
    """What the original chose at one step."""

    place: str
    result: Tensor
    candidates: Candidates | None = None
    tolerance: float = 0.0
    """The share of the largest value by which a float may move without having jumped."""
    is_selection: bool = False
    """It keeps as many candidates as their values call for, as NMS does."""

    def restored(self, actual: Tensor) -> tuple[Tensor, Flips | None]:
        """The compiled model's result, with the original's choice wherever it has flipped."""
        expected = self.result
        if expected.is_floating_point() != actual.is_floating_point():  # it is another of the step's results
            return actual, None
        if expected.numel() != actual.numel():
            return self._selection_restored(actual)
        shaped = actual.reshape(expected.shape)
        flipped = (expected != shaped) & ~expected.isnan()
        if self.tolerance:
            flipped = (expected - shaped).abs() > self.tolerance * largest_finite(expected)
        count = int(flipped.sum())
        if not count:
            return actual, None
        if self.candidates:
            objection = self.candidates.objection(expected, shaped)
        else:
            objection = _rarity_objection(count, flipped.numel())
        restored = expected.to(actual.dtype).where(flipped, shaped).reshape(actual.shape)
        return restored, Flips(self.place, count, flipped.numel(), self.candidates is not None, objection)

    def _selection_restored(self, actual: Tensor) -> tuple[Tensor, Flips | None]:
        if not self.is_selection or not self.candidates:
            return actual, None
        count = len(set(self.result.tolist()) ^ set(actual.tolist()))
        total = self.candidates.values.numel()
        return self.result, Flips(self.place, count, total, objection=_rarity_objection(count, total))


def _rarity_objection(count: int, total: int) -> str | None:
    if count <= max(RARE * total, 1):
        return None
    return f"that is {count / total:.1%}, too many for near ties"
