"""Finding the fewest and cheapest steps with which, in float32, the typed graph agrees in PyTorch."""

import functools
import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

import torch
from torch.fx import Node

from splitcheck.core.attempts import Progress
from splitcheck.graph.cost import Cost
from splitcheck.graph.execution.cpu_kernels import CannotRun
from splitcheck.graph.operator_kinds import is_product
from splitcheck.stages.diagnose.underflow import floors
from splitcheck.stages.remedies.fewest import fewest
from splitcheck.stages.remedies.precision.layers import Steps, in_like_layers, parts
from splitcheck.stages.remedies.remedy import Typing
from splitcheck.stages.remedies.search import Search
from splitcheck.stages.verify.cases import Cases
from splitcheck.stages.verify.deciding.compare import Comparison
from splitcheck.stages.verify.judging import judge
from splitcheck.stages.verify.runners.original import Original, OriginalRun
from splitcheck.stages.verify.runners.run import KEEP_WIDE, InPyTorch

MARGIN = 0.7
"""How much of the room under its limit an output's error may take, since an engine rounds a little differently."""
_LEAST_ROOM = 0.1
"""Of the error in float32. It counts where that is near the limit or past it, as a quantised model's can be."""
_TRIALS = 40
_TRIALS_FOR_A_FURTHER_CASE = 12
_HEAVY = 0.02
"""A group of steps with less of the arithmetic is not worth taking apart."""


class _Error(NamedTuple):
    share: float
    """Of its limit."""
    words: str


def choose(search: Search, typing: Typing, margin: float = MARGIN) -> Typing:
    """Each case that the typed graph fails makes more of its steps wide."""
    if search.model.lacks_weights or not typing.narrow:
        return typing
    budget = _TRIALS
    for first in _original_runs(search, typing):
        on_the_case = _OnOneCase(typing, first, margin, budget, search.progress)
        typing = on_the_case.chosen()
        budget = max(budget - on_the_case.trials, _TRIALS_FOR_A_FURTHER_CASE)
    return typing


def _original_runs(search: Search, typing: Typing) -> Iterator[OriginalRun]:
    half_steps = dict.fromkeys(map(typing.original_of, typing.narrow), typing.half)
    original = Original(search.model, search.job, half_steps)
    guards_against_zero = any(floors(typing.untyped.program, typing.half))
    for promise in Cases(search.model, search.job, search.ranges).promised(with_quiet_input=guards_against_zero):
        try:
            first = promise.kept(original.run)
        except CannotRun:  # the recipe's verdict says so
            continue
        if first:
            yield first


class _OnOneCase:
    def __init__(self, typing: Typing, first: OriginalRun, margin: float, budget: int, progress: Progress) -> None:
        self.trials = 0
        self._typing = typing
        self._first = first
        self._margin = margin
        self._budget = budget
        self._progress = progress
        self._kept = set(typing.narrow)
        """The steps with which, in float32, it is known to agree."""
        self._why: dict[Node, str] = {}
        self._cost = functools.cache(Cost({}).operations)

    def chosen(self) -> Typing:
        objection = self._objection(())
        if objection is None:
            return self._typing
        self._why = dict.fromkeys(self._kept, objection)
        groups = self._needed_parts(self._typing.narrow)
        why = dict(self._why)
        heavy = _HEAVY * self._weight(self._typing.narrow)
        while groups:
            group = groups.pop()
            if len(group) > 1 and self._weight(group) > heavy:
                groups += self._needed_parts(group)
        reasons: dict[Node, str] = {}
        for alike in in_like_layers(step for step in self._typing.narrow if step in self._kept):
            reasons |= dict.fromkeys(alike, self._overflow(alike) or why[alike[0]])
        return self._typing.widened(reasons)

    def _needed_parts(self, whole: Steps) -> list[Steps]:
        """Products are the first to be dropped, the costliest first."""
        others = self._kept.difference(whole)
        candidates = sorted(parts(whole), key=lambda part: (is_product(part[0]), self._weight(part)))
        return fewest(candidates, lambda rest: bool(rest) and self._serves(others.union(*rest)))

    def _serves(self, kept: set[Node]) -> bool:
        objection: str | None = "the search ran out of trials before it could clear them"
        if self.trials < self._budget:
            self.trials += 1
            self._progress(f"choosing the steps to keep in float32: trial {self.trials} of at most {self._budget}")
            objection = self._objection(kept)
        if objection:
            self._why |= dict.fromkeys(self._kept - kept, objection)
        else:
            self._kept = kept
        return not objection

    def _objection(self, kept: Collection[Node]) -> str | None:
        for name, error in self._errors(kept).items():
            if error.share <= self._margin:
                continue
            least = self._least_errors[name].share if name in self._least_errors else 0
            if error.share > least + self._margin * max(1 - least, _LEAST_ROOM * least):
                return f"otherwise {error.words}"
        return None

    @functools.cached_property
    def _least_errors(self) -> dict[str, _Error]:
        """With every step wide: what quantising, a rewrite or the weights of a half-precision model cost."""
        return self._errors(self._typing.narrow)

    def _errors(self, kept: Collection[Node]) -> dict[str, _Error]:
        """The largest of each output, over all the calls."""
        typed = self._typing.widened(dict.fromkeys(kept, "")).rewritten
        errors = []
        for judgement in judge(InPyTorch(typed.program, typed.origins), self._first):
            comparisons = judgement.result.comparisons
            errors += [(comparison.output.name, _error(comparison)) for comparison in comparisons]
            if not comparisons:
                errors.append(("", _Error(math.inf, "the model does not run")))
            elif judgement.run and (risk := judgement.run.risks.get(KEEP_WIDE)):
                errors.append(("", _Error(math.inf, risk)))
        return dict(sorted(errors, key=lambda named: named[1].share))

    def _weight(self, part: Steps) -> int:
        return sum(map(self._cost, part))

    def _overflow(self, group: Steps) -> str | None:
        values = (node for step in group for node in (step, *step.all_input_nodes))
        peaks = (self._first.peaks.get(self._typing.original_of(node), 0) for node in values)
        largest = max(filter(math.isfinite, peaks), default=0)
        if largest > (limit := torch.finfo(self._typing.half).max):
            return f"its values reach {largest:.2g}, and float16 ends at {limit:.0f}"
        return None


def _error(comparison: Comparison) -> _Error:
    """An excuse takes away the part of the error that it is for."""
    output = comparison.output
    limit = comparison.limits.relative
    if output.excuse:
        error = output.error_without_ties or 0
    else:
        error = output.relative_error or 0
    share = error / limit if limit else 0
    if not comparison.fault:
        return _Error(share, f"{output.name} is off by {error:.2g}, too near its limit of {limit:g}")
    return _Error(share if share > 1 else math.inf, comparison.fault)
