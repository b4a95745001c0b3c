"""What a reason, a term, a task or a rule of `fix` means."""

from collections.abc import Iterator

from splitcheck.core.reasons import CATALOGUE
from splitcheck.core.topics import GUIDES, TERMS
from splitcheck.errors import UsageError, suggestion
from splitcheck.render.blocks import Block, Heading, Item, Items, Line, Listing


def explanation(typed: str | None) -> list[Block]:
    if typed is None:
        items = tuple(Item(Line(code, "warn"), (Line(entry.meaning),)) for code, entry in CATALOGUE.items())
        more = "`splitcheck explain REASON` gives the remedy, and `splitcheck explain rules` lists what `fix` rewrites."
        return [Items(items), Line(more), Line(f"Tasks: {', '.join(GUIDES)}."), Line(f"Terms: {', '.join(TERMS)}.")]
    name = typed.strip().lower().replace("_", "-").replace(" ", "-")
    if entry := CATALOGUE.get(name):
        return [Heading(name, 1), Line(entry.meaning), Heading("What to do"), Line(entry.what_to_do)]
    if topic := list(_topic(name)):
        return topic
    from splitcheck.stages.fix.rules import RULES  # they import torch

    if name == "rules":
        return [Items(tuple(Item(Line(rule.name, "good"), (Line(rule.explanation),)) for rule in RULES.values()))]
    if name not in RULES:
        hint = suggestion(name, [*CATALOGUE, *RULES, *TERMS, *GUIDES]) or " `splitcheck explain` lists them."
        raise UsageError(f"Unknown reason or rule '{typed}'.{hint}")
    return [Heading(name, 1), Line(RULES[name].explanation), Line(RULES[name].terms)]


def _topic(name: str) -> Iterator[Block]:
    if name in TERMS:
        yield from (Heading(name, 1), Line(TERMS[name]))
    for page, guide in GUIDES.items():
        if name in (page, *guide.also_called):
            yield from (Heading(page, 1), Line(guide.summary), Listing("\n".join(guide.commands)))
            yield Line(f"The guide is docs/guides/{page}.md.", "quiet")
