"""What a reason or a rule of `fix` means."""

from splitcheck.core.reasons import CATALOGUE
from splitcheck.errors import UsageError, suggestion
from splitcheck.render.blocks import Block, Heading, Item, Items, Line


def explanation(typed: str | None) -> list[Block]:
    if typed is None:
        items = tuple(Item(Line(code, "warn"), (Line(entry.meaning),)) for code, entry in CATALOGUE.items())
        more = "`splitcheck explain REASON` gives the remedy, and `splitcheck explain rules` lists what `fix` rewrites."
        return [Items(items), Line(more, "quiet")]
    name = typed.strip().lower().replace("_", "-")
    if entry := CATALOGUE.get(name):
        return [Heading(name, 1), Line(entry.meaning), Heading("What to do"), Line(entry.remedy)]
    from splitcheck.stages.fix.rules import RULES  # they import torch

    if name == "rules":
        return [Items(tuple(Item(Line(each.name, "good"), (Line(each.explanation),)) for each in RULES.values()))]
    if name not in RULES:
        hint = suggestion(name, [*CATALOGUE, *RULES]) or " `splitcheck explain` lists them."
        raise UsageError(f"Unknown reason or rule '{typed}'.{hint}")
    return [Heading(name, 1), Line(RULES[name].explanation), Line(RULES[name].terms)]
