import itertools
import re
from collections.abc import Iterable

from splitcheck.core import files
from splitcheck.render.blocks import CODE, STRIP_KEY, Block, Heading, Items, Line, Link, Listing, Strip, Table
from splitcheck.render.document import document, footer, summary
from splitcheck.report import Report
from splitcheck.report.human_text import printable

MAX_BYTES = 1_000_000  # a GitHub step summary over 1 MiB fails
_STRIP_WIDTH = 24
_CUT = Line("The details do not fit here. They are in the html and json formats.", "warn")


def render(report: Report, verbose: bool = False) -> str:
    text = render_blocks(document(report, verbose))
    if len(text.encode()) > MAX_BYTES:
        text = render_blocks(itertools.chain([_CUT], footer(report), summary(report)))
    if len(text.encode()) <= MAX_BYTES:
        return text
    return text.encode()[:MAX_BYTES].rpartition(b"\n")[0].decode() + "\n"


def render_blocks(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, map(_draw, blocks))) + "\n"


def _draw(block: Block) -> str:
    match block:
        case Heading():
            return f"{'#' * (block.level + 1)} {_text(block.text)}"
        case Line():
            return _line(block)
        case Listing():
            fence = _fence(block.text, least=3)
            return "\n".join([fence, *map(printable, block.text.split("\n")), fence])
        case Items():
            return "\n".join(
                f"- **{_line(item.title)}**" + "".join(f"\\\n  {_line(detail)}" for detail in item.details)
                for item in block.shortened()
            )
        case Table():
            rule = ["--:" if header.startswith(">") else "---" for header in block.headers]
            headers = [_text(header.lstrip(">")) for header in block.headers]
            rows = [headers, rule, *(map(_cell, row) for row in block.rows)]
            table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
            if block.has_strips:
                return f"{table}\n\n{STRIP_KEY}"
            return table
    return ""


def _cell(cell: str | Link | Strip) -> str:
    if isinstance(cell, Strip):
        return f"`{''.join(marks for _, marks in cell.cells(_STRIP_WIDTH))}`"
    return _text(str(cell))


def _line(line: Line) -> str:
    if line.code:
        fence = _fence(line.text, least=1)
        return f"{fence} {printable(line.text)} {fence}"
    parts = CODE.split(printable(files.shown(line.text)).strip())  # prose and code in turn
    return "".join(f"`{part}`" if index % 2 else _escaped(part) for index, part in enumerate(parts))


def _fence(code: str, least: int) -> str:
    """A code fence, with more backticks than the code has in a row."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", code))])


def _text(text: str) -> str:
    return _escaped(printable(files.shown(text)).strip())


def _escaped(text: str) -> str:
    """Escapes markup, and breaks what GitHub would make a link or a mention of."""
    text = re.sub(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])|^[-+=]", r"\\\g<0>", text)
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"@|:(?=//)|www(?=\.)", r"\g<0>&#8203;", re.sub(r"^(\d+)([.)])(?!\d)", r"\1\\\2", text))
