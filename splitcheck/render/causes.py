"""Fallbacks grouped by reason and source line, so that twenty repeats of one cause are one entry with one remedy."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TypeVar

from splitcheck.core.reasons import CATALOGUE, MEANT
from splitcheck.report import Caution, Fallback, ModelReport, Reason, Result

T = TypeVar("T")
_HARDEST_FIRST = (*MEANT, "antialias-dynamic", "antialias-dtype", "rank", "complex", "uint8-cast-source")
"""The remedy of one of these must come first, as no other cures a node that has it."""


@dataclass
class Cause:
    code: str
    fallbacks: dict[str, list[Fallback]] = field(default_factory=dict)
    """By policy."""
    shared: bool = False
    """Another cause is in the same cut."""

    @property
    def every(self) -> list[Fallback]:
        return [fallback for found in self.fallbacks.values() for fallback in found]

    @property
    def first(self) -> Fallback:
        return self.every[0]

    @property
    def reasons(self) -> list[Reason]:
        """The reasons of a cause's fallbacks, with those that make it a cause first."""
        found = dict.fromkeys(reason for fallback in self.every for reason in fallback.causes)
        return sorted(found, key=lambda reason: reason.code != self.code)

    @property
    def repeats(self) -> int:
        return max(map(len, self.fallbacks.values()))

    @property
    def cuts(self) -> list[Fallback]:
        """One node from each cut that the cause makes, under the first policy that has it."""
        under_first = next(iter(self.fallbacks.values()))
        return list({fallback.cut: fallback for fallback in under_first if fallback.cut}.values())

    @property
    def crossing_bytes(self) -> int | None:
        sizes = [cut.crossing_bytes for cut in self.cuts]
        if None in sizes:
            return None
        return sum(filter(None, sizes))

    @property
    def known(self) -> bool | None:
        return next((fallback.known for fallback in self.every if fallback.known is not None), None)

    @property
    def remedy(self) -> str:
        if self.code in CATALOGUE:
            usual = CATALOGUE[self.code].remedy
        else:
            usual = "A newer splitcheck explains this reason."
        return self.reasons[0].remedy or usual


def causes(model: ModelReport) -> list[Cause]:
    """The causes of a model's cuts: new ones first, and then those for which the most bytes cross."""
    every = [fallback for result in model.results for fallback in result.fallbacks]
    known = {fallback.node: fallback.known for fallback in every if fallback.known is not None}
    codes = defaultdict[str, list[str]](list)
    for fallback in every:
        codes[fallback.node] += (reason.code for reason in fallback.causes)
    found: dict[object, Cause] = {}
    for result in model.results:
        for fallback in result.causes:
            code = next(filter(codes[fallback.node].__contains__, _HARDEST_FIRST), codes[fallback.node][0])
            place = fallback.source, fallback.own_op, fallback.library_source, fallback.module_class
            key = code, place, fallback.fixed_by, known.get(fallback.node)
            found.setdefault(key, Cause(code)).fallbacks.setdefault(result.policy, []).append(fallback)
    sharing = Counter((next(iter(cause.fallbacks)), cut.cut) for cause in found.values() for cut in cause.cuts)
    for cause in found.values():
        cause.shared = any(sharing[next(iter(cause.fallbacks)), cut.cut] > 1 for cut in cause.cuts)
    return sorted(found.values(), key=_order)


def _order(cause: Cause) -> tuple[float, ...]:
    crossing = math.inf if cause.crossing_bytes is None else cause.crossing_bytes
    return cause.known is not False, -crossing, -cause.repeats


def cautions(model: ModelReport) -> list[Caution]:
    """Each caution once, for all policies and for all the nodes of one line."""
    by_line: dict[object, dict[str, Caution]] = {}
    for caution in (caution for result in model.results for caution in result.cautions):
        by_line.setdefault((caution.code, caution.source or caution.message), {}).setdefault(caution.message, caution)
    return [_with_the_rest_counted(*found.values()) for found in by_line.values()]


def _with_the_rest_counted(first: Caution, *rest: Caution) -> Caution:
    return replace(first, message=f"{first.message} This line has {len(rest)} more like it.") if rest else first


def grouped(results: Iterable[Result], by: Callable[[Result], T | None]) -> dict[T, list[Result]]:
    """The results that share each value. One whose value is empty is left out."""
    groups: dict[T, list[Result]] = {}
    for result in results:
        if key := by(result):
            groups.setdefault(key, []).append(result)
    return groups


def alike(model: ModelReport) -> list[list[Result]]:
    """The results, with those that have one partition together."""
    return list(grouped(model.results, _partition).values())


def _partition(result: Result) -> object:
    return result.segments, tuple(fallback.node for fallback in result.fallbacks), result.compile_error
