import io
import re
from collections.abc import Iterable

import rich.table
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.text import Text

from splitcheck.render.blocks import (
    STRIP_KEY,
    Block,
    Footer,
    Heading,
    Items,
    Line,
    Link,
    Listing,
    Snippet,
    Strip,
    Table,
)
from splitcheck.render.document import document
from splitcheck.report import Report
from splitcheck.report.human_text import printable

_STYLES = {
    "quiet": "dim",
    "small": "dim",
    "good": "green",
    "warn": "yellow",
    "bad": "red",
    "tensorrt": "green",
    "pytorch": "red",
}
_WORKFLOW_COMMAND = re.compile(r"^(\s*:)(?=:)|(#)(?=#\[)", re.MULTILINE)  # CI runners obey these in a log


def render(report: Report, width: int = 80, verbose: bool = False) -> str:
    return render_blocks(document(report, verbose), width)


def render_blocks(blocks: Iterable[Block], width: int = 80, colour: bool = False) -> str:
    text = io.StringIO()
    console = Console(
        file=text,
        width=width,
        height=25,
        force_terminal=colour,
        color_system="standard" if colour else None,
        legacy_windows=False,
    )
    previous: Block | None = None
    for block in blocks:
        if parts := _draw(block, width):
            continues_text = isinstance(block, Line) and isinstance(previous, Line | Table)
            follows_on = continues_text or isinstance(previous, Heading)
            starts_anew = isinstance(block, Heading | Footer) and not isinstance(previous, Footer)
            if previous and (starts_anew or not follows_on):
                console.print()
            for part in parts:
                console.print(part, soft_wrap=isinstance(part, Text) and bool(part.no_wrap))
            previous = block
    lines = "".join(line.rstrip() + "\n" for line in text.getvalue().splitlines())
    return _WORKFLOW_COMMAND.sub(lambda found: found[0] + " ", lines)


def _draw(block: Block, width: int) -> list[RenderableType]:
    match block:
        case Heading():
            return [Text(printable(block.text), "bold underline" if block.level == 1 else "bold")]
        case Line():
            return [_line(block)]
        case Listing():
            return [Text(printable(line), "cyan", no_wrap=True) for line in block.text.split("\n")]
        case Items():
            return [
                _indented(line, 4 if index else 2)
                for item in block.shortened()
                for index, line in enumerate((item.title, *item.details))
            ]
        case Table():
            if block.has_strips:
                return [_table(block, width), Text(STRIP_KEY, "dim")]
            return [_table(block, width)]
    return []


def _indented(line: Line, indent: int) -> RenderableType:
    if isinstance(line, Snippet):
        return Text.assemble(" " * indent, _line(line), no_wrap=True)
    return Padding(_line(line), (0, 0, 0, indent), expand=False)


def _line(line: Line) -> Text:
    text = printable(line.text)
    if line.code:
        return Text(f"│ {text}", "cyan")
    return Text(text, _STYLES.get(line.tone, ""))


def _table(table: Table, width: int) -> rich.table.Table:
    drawn = rich.table.Table(box=None, pad_edge=False, header_style="dim")
    for header in table.headers:
        drawn.add_column(Text(header.lstrip(">")), justify="right" if header[:1] == ">" else "left", overflow="fold")
    columns = zip((header.lstrip(">") for header in table.headers), *table.rows, strict=True)
    texts = list(columns)[: -1 if table.has_strips else None]
    used = sum(max(map(len, map(str, column))) + 2 for column in texts)
    room = min(max(width - used, 8), 40)
    for row in table.rows:
        drawn.add_row(*(_cell(cell, room) for cell in row))
    return drawn


def _cell(cell: str | Link | Strip, room: int) -> Text:
    if not isinstance(cell, Strip):
        return Text(printable(str(cell)))
    return Text.assemble(*((marks, _STYLES.get(kind, "")) for kind, marks in cell.cells(room)))
