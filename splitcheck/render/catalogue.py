"""The catalogue of reasons, for `splitcheck explain` and for docs/reasons.md."""

from splitcheck.reasons import CATALOGUE, parse_reason
from splitcheck.render.blocks import Block, Heading, Item, Items, Line


def explanation(reason: str | None) -> list[Block]:
    if reason is None:
        items = tuple(Item(Line(code, "warn"), (Line(entry.meaning),)) for code, entry in CATALOGUE.items())
        return [Items(items), Line("`splitcheck explain REASON` gives the remedy.", "quiet")]
    entry = CATALOGUE[code := parse_reason(reason)]
    return [Heading(code, 1), Line(entry.meaning), Heading("What to do"), Line(entry.remedy)]


def docs_page() -> str:
    sections = "".join(f"\n## {code}\n\n{entry.meaning}\n\n{entry.remedy}\n" for code, entry in CATALOGUE.items())
    return (
        "<!-- Written by docs/generate.py from splitcheck/reasons.py. -->\n# Reasons\n\n"
        "Each operator that runs in PyTorch lists every reason that applies. A `torch.cond` carries the reasons of the "
        f"nodes in its branches. `splitcheck explain REASON` prints the same text.\n{sections}"
    )
