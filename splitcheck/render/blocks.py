"""The parts that a report for people is made of. They hold plain text, which each format escapes in its own way."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from splitcheck.core import files
from splitcheck.report import Estimate, Segment, Source

Tone = Literal["plain", "quiet", "small", "good", "warn", "bad"]
"""Small print is shown only with -v."""
CODE = re.compile(r"(?<![^\s(])`([^`]+)`(?![^\s.,;:)])")
"""Code in a sentence. Backticks in the midst of a name are only text."""
_LONG = 80
RAISES = "compile() raises"
STRIP_KEY = "█ TensorRT engine  ░ PyTorch"


@dataclass(frozen=True)
class Heading:
    text: str
    level: Literal[1, 2] = 2
    anchor: str | None = None


@dataclass(frozen=True)
class Link:
    """A link to the heading with this anchor. Every format but HTML shows only its text."""

    text: str
    anchor: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Line:
    text: str
    tone: Tone = "plain"
    code: bool = False


@dataclass(frozen=True)
class Snippet(Line):
    """Code to copy, which no format breaks into lines."""

    code: bool = True


@dataclass(frozen=True)
class Footer(Line):
    """A line that is set apart from what comes before."""


@dataclass(frozen=True)
class Item:
    title: Line
    details: tuple[Line, ...] = ()


@dataclass(frozen=True)
class Items:
    items: tuple[Item, ...]
    shown: int | None = None
    """How many a format that is short of room shows."""

    def shortened(self) -> tuple[Item, ...]:
        if self.shown is None or len(self.items) <= self.shown:
            return self.items
        rest = Line(f"{len(self.items) - self.shown} more are in the html and json formats", "quiet")
        return (*self.items[: self.shown], Item(rest))


@dataclass(frozen=True)
class Strip:
    segments: tuple[Segment, ...]

    def cells(self, width: int) -> list[tuple[str, str]]:
        """Where each segment runs, and its characters: at least one, and more for more operators."""
        shown = self.segments[: width - 1] if len(self.segments) > width else self.segments
        spare = width - len(self.segments)
        total = sum(segment.ops for segment in shown) or 1
        cells: list[tuple[str, str]] = []
        done = 0
        drawn = 0
        for index, segment in enumerate(shown):
            done += segment.ops
            extra = max(round(spare * done / total) - drawn, 0)
            drawn += extra
            joins = segment.runs_in == "tensorrt" and index > 0 and shown[index - 1].runs_in == "tensorrt"
            mark = "░" if segment.runs_in == "pytorch" else "█"
            cells.append((segment.runs_in, ("▐" if joins else mark) + mark * extra))
        if len(shown) < len(self.segments):
            return [*cells, ("", "…")]
        return cells


@dataclass(frozen=True)
class Table:
    """A table whose first column names the row. A header that starts with > sets its column to the right."""

    headers: tuple[str, ...]
    rows: tuple[tuple[str | Link | Strip, ...], ...]

    @property
    def has_strips(self) -> bool:
        return any(isinstance(row[-1], Strip) for row in self.rows)


@dataclass(frozen=True)
class Flow:
    """A policy's segments, with the tensors that cross between them. Only HTML draws it."""

    policy: str
    segments: tuple[Segment, ...]


@dataclass(frozen=True)
class HeatMaps:
    """Rows of digits, by caption. Only HTML draws them."""

    maps: dict[str, tuple[str, ...]]


@dataclass(frozen=True)
class Bars:
    """Estimates by label, on one scale. Only HTML draws them."""

    rows: dict[str, Estimate]

    def percent(self, ms: float) -> float:
        return round(100 * ms / max(row.total_ms[1] for row in self.rows.values()), 2)


@dataclass(frozen=True)
class Listing:
    """Several lines of code, which every format shows so that they can be pasted."""

    text: str


Block = Listing | Heading | Line | Items | Table | Flow | HeatMaps | Bars


def without_small_print(blocks: Iterable[Block]) -> Iterator[Block]:
    def shorter(item: Item) -> Item:
        return replace(item, details=tuple(line for line in item.details if line.tone != "small"))

    for block in blocks:
        if isinstance(block, Items):
            yield replace(block, items=tuple(map(shorter, block.items)))
        elif not isinstance(block, Line) or block.tone != "small":
            yield block


def said_once(every: Iterable[Item], shown: int) -> Iterator[Items]:
    """The items without repeats. What holds for all of them follows the list, and a long text is given only once."""
    items = list(dict.fromkeys(every))
    if not items:
        return
    prose = [line for line in items[0].details if not line.code and line.tone != "quiet"]
    common = [line for line in prose if len(items) > 1 and all(line in item.details for item in items)]
    first_with: dict[Line, Item] = {}

    def own(item: Item) -> Iterator[Line]:
        for line in item.details:
            if line in common:
                continue
            first = first_with.setdefault(line, item)
            is_repeated = first is not item and not line.code and line.tone != "quiet" and len(line.text) > _LONG
            yield Line(f"For the rest, see {first.title.text}.", "quiet") if is_repeated else line

    yield Items(tuple(Item(item.title, tuple(dict.fromkeys(own(item)))) for item in items), shown)
    if common:
        yield Items((Item(Line("For both" if len(items) == 2 else f"For each of these {len(items)}"), tuple(common)),))


def titled(title: str, source: Source | None) -> str:
    return f"{title} at {files.shown(str(source))}" if source else title


def located(title: str, tone: Tone, source: Source | None, *details: Line) -> Item:
    """An item about a line of the user's code, which it names and quotes."""
    return Item(Line(titled(title, source), tone), (*quoted(source), *details))


def quoted(source: Source | None) -> list[Line]:
    if source and source.text:
        return [Line(source.text[:300], code=True), *map(Line, inside_a_helper(source))]
    return []


def inside_a_helper(source: Source | None) -> list[str]:
    if source is None or not source.helpers:
        return []
    helpers = " or ".join(f"`{name}`" for name in source.helpers)
    return [f"The step {'is' if source.only_calls else 'may be'} inside {helpers}."]
