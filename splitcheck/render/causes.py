"""Fallbacks grouped by reason and source line, so that twenty repeats of one cause are one entry."""

from collections import Counter
from dataclasses import dataclass, field

from splitcheck.reasons import CATALOGUE
from splitcheck.report import Fallback, ModelReport, Source


@dataclass
class Cause:
    code: str
    source: Source | None
    first: Fallback
    cured_by: list[str]
    """The policies that cure every node of the group."""
    messages: dict[str, None] = field(default_factory=dict)
    ops: dict[str, None] = field(default_factory=dict)
    nodes: Counter[str] = field(default_factory=Counter)
    """How many nodes have this cause, by policy."""

    @property
    def repeats(self) -> int:
        return max(self.nodes.values())

    @property
    def remedy(self) -> str:
        own = [reason.remedy for reason in self.first.reasons if reason.code == self.code and reason.remedy]
        if own:
            return own[0]
        return CATALOGUE[self.code].remedy if self.code in CATALOGUE else "A newer splitcheck explains this reason."


def causes(model: ModelReport) -> list[Cause]:
    found: dict[tuple[str, Source | str], Cause] = {}
    for result in model.results:
        for fallback in result.fallbacks:
            for code in dict.fromkeys(reason.code for reason in fallback.causes):
                cause = found.setdefault(
                    (code, fallback.source or fallback.op),
                    Cause(code, fallback.source, fallback, list(fallback.cured_by)),
                )
                cause.messages |= dict.fromkeys(reason.message for reason in fallback.causes if reason.code == code)
                cause.ops |= dict.fromkeys(each.op for each in (fallback, *fallback.inside) if each.causes)
                cause.nodes[result.policy] += 1
                cause.cured_by = [name for name in cause.cured_by if name in fallback.cured_by]
    return sorted(found.values(), key=lambda cause: -cause.repeats)


def cautions(model: ModelReport) -> list[tuple[str, str, Source | None]]:
    """Code, message and place, once for all policies."""
    found = ((each.code, each.message, each.source) for result in model.results for each in result.cautions)
    return list(dict.fromkeys(found))
