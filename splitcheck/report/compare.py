"""How one partition differs from an earlier one, in terms that survive renamed nodes and moved lines."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace

from pydantic import BaseModel, Field

from splitcheck.report import Change, Fallback, Result, Source
from splitcheck.report.human_text import count
from splitcheck.report.partition import Tensor

KEPT_HALF_SHARE = 0.9
"""A baseline, `diff` and the gate that `fix` prints all let the half share fall by a tenth."""


class Site(BaseModel, defer_build=True, frozen=True):
    """What tells one cause from another with the same operator. A baseline stores it, so it has no line number."""

    op: str
    codes: tuple[str, ...] = ()
    inner: bool = False
    text: str | None = None
    module: str = ""
    reads: str = ""
    crossing_bytes: int | None = None
    source: Source | None = Field(default=None, exclude=True)


class Summary(BaseModel, defer_build=True):
    """All of a result that a comparison reads from the earlier side."""

    engines: int
    torch_segments: int
    causes: list[str]
    torch_ops: dict[str, int]
    inner_causes: list[str] | None = None
    inner_ops: dict[str, int] | None = None
    """The same two, for what runs inside branches and wrappers. None where a baseline does not record them."""
    sites: list[Site] | None = None
    """The causes in running order. None where a baseline does not record them."""
    half_share: float | None = None

    def __str__(self) -> str:
        return f"{count(self.engines, 'engine')} and {count(sum(self.torch_ops.values()), 'operator')} in PyTorch"

    def ops(self, is_inner: bool) -> dict[str, int] | None:
        """How often each operator runs in PyTorch: inside branches and wrappers, or else outside them."""
        if is_inner:
            return self.inner_ops
        return self.torch_ops

    @property
    def size(self) -> tuple[int, ...]:
        return self.torch_segments, sum(self.torch_ops.values()), self.engines, len(self.causes)


@dataclass(frozen=True, eq=False)
class Pair:
    """One cause of the new side, and the same one on the old side, if that has it."""

    fallback: Fallback
    holder: Fallback | None
    new: Site
    old: Site | None = None


def summarise(result: Result) -> Summary:
    inside = [inner for fallback in result.fallbacks for inner in fallback.inside]
    return Summary(
        engines=result.engines,
        torch_segments=result.torch_segments,
        causes=_causes(result.fallbacks),
        torch_ops=Counter(fallback.op for fallback in result.fallbacks),
        inner_causes=_causes(inside),
        inner_ops=Counter(inner.op for inner in inside),
        sites=[pair.new for pair in _unpaired(result)],
        half_share=result.half_share and round(result.half_share, 3),
    )


_LIKENESSES: tuple[Callable[[Site], Hashable], ...] = (
    lambda site: (site.text, site.module, site.reads),
    lambda site: (site.text, site.module),
    lambda site: (site.text, site.reads),
    lambda site: site.text,
    lambda site: (site.module, site.reads),
    lambda site: site.reads,
    lambda site: None,
)


def paired(old: Summary, result: Result) -> tuple[list[Pair], list[Site]]:
    """Each new cause with its old one, and the old causes that are gone. Pairs go by likeness, and then in order."""
    pairs = list(_unpaired(result))
    left = dict(enumerate(_sites_of(old)))
    for likeness in _LIKENESSES:
        waiting = defaultdict[Hashable, list[int]](list)
        for number, site in reversed(left.items()):
            waiting[site.op, site.inner, likeness(site)].append(number)
        for index, pair in enumerate(pairs):
            if pair.old is None and (alike := waiting[pair.new.op, pair.new.inner, likeness(pair.new)]):
                pairs[index] = replace(pair, old=left.pop(alike.pop()))
    return pairs, list(left.values())


def changes(old: Summary, result: Result) -> Iterator[Change]:
    pairs, gone = paired(old, result)
    for pair in pairs:
        new = pair.new
        was = pair.old
        if was is None:
            yield Change("added", new.op, new.codes, new.source, None, new.crossing_bytes)
        elif _has_moved(was, new):
            yield Change("moved", new.op, new.codes, new.source, was.source, new.crossing_bytes, was.crossing_bytes)
    yield from (Change("removed", site.op, site.codes, None, site.source, None, site.crossing_bytes) for site in gone)


def with_known_causes(old: Summary, result: Result) -> Result:
    known: dict[str, bool] = {}
    for pair in paired(old, result)[0]:
        if not pair.holder or old.inner_ops is not None:
            name = (pair.holder or pair.fallback).node
            known[name] = known.get(name, True) and pair.old is not None and set(pair.new.codes) <= set(pair.old.codes)
    return replace(
        result, fallbacks=tuple(replace(fallback, known=known.get(fallback.node)) for fallback in result.fallbacks)
    )


def causes_changed(old: Result, new: Result) -> tuple[list[Fallback], list[Fallback]]:
    """For two partitions of one file: the causes that only the old has, and those that only the new has."""
    return _only_in(old, new), _only_in(new, old)


def _only_in(result: Result, other: Result) -> list[Fallback]:
    """The first cause at each operator and line where the other result has none."""
    seen = {(cause.own_op, cause.source) for cause in other.causes}
    found = []
    for cause in result.causes:
        if (cause.own_op, cause.source) not in seen:
            seen.add((cause.own_op, cause.source))
            found.append(cause)
    return found


def _unpaired(result: Result) -> Iterator[Pair]:
    for outer in result.fallbacks:
        for inner in (fallback for fallback in (outer, *outer.inside) if fallback.causes):
            site = Site(
                op=inner.op,
                codes=tuple(dict.fromkeys(reason.code for reason in inner.causes)),
                inner=inner is not outer,
                text=inner.source.text[:300] if inner.source else "",
                module=inner.module,
                reads=", ".join(map(_without_size_names, inner.inputs)),
                crossing_bytes=outer.crossing_bytes,
                source=inner.source,
            )
            yield Pair(inner, None if inner is outer else outer, site)


def _without_size_names(tensor: Tensor) -> str:
    """With -1 for a dynamic size, whose name changes with the input's."""
    shape = [size if isinstance(size, int) else -1 for size in tensor.shape]
    return f"{tensor.dtype}{shape}"


def _sites_of(summary: Summary) -> Iterator[Site]:
    """A summary's sites. Where none are recorded, each node of an operator that has a cause is taken to be one."""
    if summary.sites is not None:
        yield from summary.sites
        return
    for inner, causes, ops in (
        (False, summary.causes, summary.torch_ops),
        (True, summary.inner_causes, summary.inner_ops),
    ):
        for op, nodes in (ops or {}).items():
            if codes := tuple(cause.removesuffix(f" on {op}") for cause in causes or () if cause.endswith(f" on {op}")):
                yield from [Site(op=op, codes=codes, inner=inner)] * min(nodes, 10**5)


def _has_moved(old: Site, new: Site) -> bool:
    """Whether a cause reads other tensors, or is at quite another line. A renamed variable changes little of one."""
    if old.text is None or new.text is None:
        return False
    return old.reads != new.reads or difflib.SequenceMatcher(None, old.text, new.text).ratio() < 0.5


def _causes(fallbacks: Iterable[Fallback]) -> list[str]:
    return sorted({f"{reason.code} on {fallback.op}" for fallback in fallbacks for reason in fallback.causes})
