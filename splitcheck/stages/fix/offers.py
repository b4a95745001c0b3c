"""What `splitcheck fix` would cure, for the audit's advice. The rewrites are made in memory, and partitioned again."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from splitcheck.errors import CompileRaises
from splitcheck.graph import nodes
from splitcheck.report import ModelReport, Result, Step, WayOut, human_text
from splitcheck.stages.fix.commands import fix_command
from splitcheck.stages.fix.rewriter import Rewriter
from splitcheck.stages.fix.rule import EXACT
from splitcheck.stages.fix.rules import OPTIONAL, RULES
from splitcheck.stages.remedies.cures import agreeing, way_out
from splitcheck.stages.remedies.precision.always_wide import first_typing
from splitcheck.stages.remedies.precision.choosing import choose
from splitcheck.stages.remedies.remedy import NO_AUTOCAST, NO_COST, Remedy
from splitcheck.stages.remedies.score import Values, result
from splitcheck.stages.remedies.search import Search, Trial


@dataclass(frozen=True)
class Offer:
    remedy: Remedy
    trial: Trial
    allow: tuple[str, ...]
    cured: frozenset[str]
    """The names of the lowered nodes that no longer fall back."""


def fix_offers(search: Search) -> list[Offer]:
    """What `fix` would do without `--allow`, and with it if that adds a rewrite. Nothing if the model cannot run."""
    if search.model.stand_in_ops:
        return []
    fullest = _offer(search, OPTIONAL)
    plain = _offer(search, ()) if fullest and fullest.allow else None
    return [offer for offer in (plain, fullest) if offer and not offer.trial.refusal]


def precision_way_out(trial: Trial) -> tuple[WayOut, ...]:
    """`fix`, where the model was typed as that would do it, and then lowered, converted and verified, and agreed."""
    search = trial.search
    typing = first_typing(trial) if trial.partitioner.lowered.half else None
    if typing is None:
        return ()
    remedies = [NO_AUTOCAST] if trial.uses_autocast else []
    cured = agreeing(search.apply([*remedies, choose(search, typing).remedy]))
    is_typed = cured.lowering.program is not trial.lowering.program
    if not is_typed or result(cured).values != Values.AGREE:
        return ()
    return (replace(way_out(cured), type_this=fix_command(search.job, ()), cost=NO_COST),)


def with_offers(report: ModelReport, offers: list[Offer]) -> ModelReport:
    """Marks the fallbacks that `fix` cures, and names it where it cures a converter's failure or a narrowed size."""
    results = (_with_way_out(_with_cures(result, offers), offers) for result in report.results)
    report = replace(report, results=tuple(results))
    keeping = next((offer for offer in offers if not offer.trial.partitioner.lowered.narrowed), None)
    if report.narrowed and keeping:
        note = f"This keeps every dimension dynamic: `{keeping.remedy.step.type_this}`"
        report = replace(report, notes=(*report.notes, note))
    return report


def _converts(offer: Offer) -> bool:
    conversion = offer.trial.conversion
    return not (offer.trial.compile_error or conversion.why_not or conversion.unchecked)


def _with_cures(result: Result, offers: list[Offer]) -> Result:
    commands: dict[str, str] = {}
    for offer in reversed(offers):
        commands |= dict.fromkeys(offer.cured, " --allow ".join(["splitcheck fix", *offer.allow]))
    marked = (replace(fallback, fixed_by=commands.get(fallback.node)) for fallback in result.fallbacks)
    return replace(result, fallbacks=tuple(marked))


def _with_way_out(result: Result, offers: list[Offer]) -> Result:
    conversion = result.conversion
    if conversion and conversion.failures and (offer := next(filter(_converts, offers), None)):
        way = replace(way_out(offer.trial), type_this=offer.remedy.step.type_this)
        return replace(result, conversion=replace(conversion, ways_out=(*conversion.ways_out, way)))
    return result


def _offer(search: Search, allowed: Collection[str]) -> Offer | None:
    try:
        rewriter = Rewriter(search, allowed)
    except CompileRaises:
        return None
    rewriter.run()
    best = rewriter.best
    if not best.draft.steps and not search.original.uses_autocast:  # casts in the file are a change too
        return None
    used = [RULES[name] for name in dict.fromkeys(step.rule for step in best.draft.steps)]
    allow = tuple(rule.name for rule in used if rule.needs_allow)
    costs = [f"{rule.cost} ({rule.name})" for rule in used if rule.cost != EXACT]
    costs += (RULES[step.rule].caveat(step.place.original) or "" for step in best.draft.steps)
    remaining = {best.draft.places[node].original for node in best.fallbacks}
    cured = frozenset(
        node.name
        for node in (() if search.original.refusal else search.original.plan.refused)
        if remaining.isdisjoint(map(search.original.partitioner.lowered.original_of, nodes.with_inside(node)))
        and nodes.origin(node) is not None
    )
    slower = human_text.joined(f"{rule.speed_cost} ({rule.name})" for rule in used if rule.speed_cost)
    step = Step("rewrite the file", fix_command(search.job, allow), human_text.joined(costs) or EXACT, slower)
    remedy = replace(best.remedy, step=step)
    if search.original.uses_autocast and (typing := first_typing(best.as_set)):
        remedy = replace(remedy, rewritten=typing.rewritten, settings=NO_AUTOCAST.settings)
    return Offer(remedy, search.apply([remedy]), allow, cured)
