"""How one partition differs from an earlier one, in terms that survive renamed nodes and moved lines."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel

from splitcheck.human_text import count
from splitcheck.report import Fallback, Result, Source
from splitcheck.waivers import Waiver, unwaived


class Finding(NamedTuple):
    message: str
    source: Source | None = None


class Summary(BaseModel, defer_build=True):
    """All of a result that a comparison reads from the earlier side."""

    engines: int
    torch_segments: int
    causes: list[str]
    torch_ops: dict[str, int]
    inner_causes: list[str] | None = None
    inner_ops: dict[str, int] | None = None
    """The same two, for what runs inside branches and wrappers. None where a baseline does not record them."""

    def __str__(self) -> str:
        return f"{count(self.engines, 'engine')} and {count(sum(self.torch_ops.values()), 'operator')} in PyTorch"


@dataclass(frozen=True)
class Changes:
    worse: list[Finding]
    better: bool
    inside_unchecked: bool


def summarise(result: Result) -> Summary:
    inside = [inner for each in result.fallbacks for inner in each.inside]
    return Summary(
        engines=result.engines,
        torch_segments=result.torch_segments,
        causes=_causes(result.fallbacks),
        torch_ops=Counter(each.op for each in result.fallbacks),
        inner_causes=_causes(inside),
        inner_ops=Counter(each.op for each in inside),
    )


def compare(old: Summary, result: Result, waivers: Sequence[Waiver] = ()) -> Changes:
    new, worse = summarise(result), []
    if new.engines > max(old.engines, 1):  # a first engine is no regression
        worse.append(first_cause(f"found {count(new.engines, 'engine')}; the baseline has {old.engines}", result))
    if new.torch_segments > old.torch_segments:
        found = count(new.torch_segments, "PyTorch segment")
        worse.append(first_cause(f"found {found}; the baseline has {old.torch_segments}", result))
    outer = [(each, unwaived(each, waivers)) for each in result.fallbacks]
    worse += _more_in_pytorch(outer, old.causes, old.torch_ops)
    inner = [(each, unwaived(each, waivers, holder)) for holder in result.fallbacks for each in holder.inside]
    if old.inner_ops is not None:
        worse += _more_in_pytorch(inner, old.inner_causes or [], old.inner_ops)
    return Changes(worse, not worse and _size(new) < _size(old), bool(inner) and old.inner_ops is None)


def causes_changed(old: Result, new: Result) -> tuple[list[Fallback], list[Fallback]]:
    """For two partitions of one file: the causes that only the old has, and those that only the new has."""
    before, after = (
        {(each.written_as or each.op, each.source): each for each in reversed(result.fallbacks) if each.causes}
        for result in (old, new)
    )
    return [before[key] for key in reversed(before) if key not in after], [
        after[key] for key in reversed(after) if key not in before
    ]


def first_cause(message: str, result: Result) -> Finding:
    """The message, with a clause that names where the first cut comes from."""
    for fallback in result.fallbacks:
        if fallback.causes:
            return Finding(f"{message}; the first cause is {fallback.causes[0].code} on {fallback.op}", fallback.source)
    if result.fallbacks:
        return Finding(f"{message}; too few operators for min_block_size", result.fallbacks[0].source)
    return Finding(message)


def _causes(fallbacks: Iterable[Fallback]) -> list[str]:
    return sorted({f"{reason.code} on {each.op}" for each in fallbacks for reason in each.causes})


def _more_in_pytorch(
    fallbacks: list[tuple[Fallback, list[str]]], known_causes: list[str], before: dict[str, int]
) -> Iterator[Finding]:
    """Each fallback comes with the codes of its reasons that are not waived."""
    new_causes: dict[str, Finding] = {}
    new_ops = set()
    for fallback, codes in fallbacks:
        for reason in fallback.causes:
            name = f"{reason.code} on {fallback.op}"
            if reason.code in codes and name not in known_causes:
                new_causes.setdefault(name, Finding(f"found a new cause, {name}: {reason.message}", fallback.source))
                new_ops.add(fallback.op)
    yield from new_causes.values()
    after = Counter(each.op for each, _ in fallbacks)
    counted = [each for each, codes in fallbacks if codes and each.op not in new_ops]
    if grown := [each for each in counted if after[each.op] > before.get(each.op, 0)]:
        changes = dict.fromkeys(f"{each.op} {before.get(each.op, 0)} → {after[each.op]}" for each in grown)
        yield Finding(f"found more work in PyTorch than the baseline has: {', '.join(changes)}", grown[-1].source)


def _size(summary: Summary) -> tuple[int, ...]:
    return summary.torch_segments, sum(summary.torch_ops.values()), summary.engines, len(summary.causes)
