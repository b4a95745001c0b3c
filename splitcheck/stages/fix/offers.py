"""What `splitcheck fix` would cure, for the audit's advice. The rewrites are made in memory, and partitioned again."""

from dataclasses import dataclass, replace

from splitcheck.core.jobs import Job
from splitcheck.graph import nodes
from splitcheck.report import ModelReport, Result, Step, WayOut
from splitcheck.stages.fix.commands import fix_command
from splitcheck.stages.fix.rewriter import Rewriter
from splitcheck.stages.fix.rule import EXACT
from splitcheck.stages.fix.rules import RULES, real_arithmetic
from splitcheck.stages.remedies.remedy import Remedy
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
    finishing = [real_arithmetic.RULE.name] if search.original.uses_autocast else []
    rewriter = Rewriter(search, (), finishing)
    offers = []
    while True:
        before = rewriter.best
        rewriter.run()
        if rewriter.best.draft.steps.keys() != before.draft.steps.keys() and rewriter.best.draft.steps:
            offers.append(_offer(rewriter, search.job))
        if not rewriter.allow_all():
            return offers


def with_offers(report: ModelReport, offers: list[Offer]) -> ModelReport:
    """Marks the fallbacks that `fix` cures, and names it where it cures a converter's failure or a narrowed size."""
    for offer in reversed(offers):
        report = replace(report, results=tuple(_with_cures(result, offer) for result in report.results))
    fails = any(result.conversion and result.conversion.failures for result in report.results)
    if fails and (converting := next(filter(_converts, offers), None)):
        report = replace(report, results=tuple(_with_way_out(result, converting) for result in report.results))
    keeping = next((offer for offer in offers if not offer.trial.partitioner.lowered.narrowed), None)
    if report.narrowed and keeping:
        note = f"This keeps every dimension dynamic: `{keeping.remedy.step.type_this}`"
        report = replace(report, notes=(*report.notes, note))
    return report


def _converts(offer: Offer) -> bool:
    conversion = offer.trial.conversion
    return not (offer.trial.compile_error or conversion.why_not or conversion.unchecked)


def _with_cures(result: Result, offer: Offer) -> Result:
    command = " ".join(["splitcheck fix", *(f"--allow {name}" for name in offer.allow)])
    marked = (replace(old, fixed_by=command) if old.node in offer.cured else old for old in result.fallbacks)
    return replace(result, fallbacks=tuple(marked))


def _with_way_out(result: Result, offer: Offer) -> Result:
    if not result.conversion or not result.conversion.failures:
        return result
    step = offer.remedy.step
    counts = offer.trial.plan.counts
    way = WayOut(step.type_this, step.cost, counts.engines, counts.torch_segments)
    return replace(result, conversion=replace(result.conversion, ways_out=(*result.conversion.ways_out, way)))


def _offer(rewriter: Rewriter, job: Job) -> Offer:
    base = rewriter.base
    best = rewriter.best
    used = [RULES[name] for name in dict.fromkeys(step.rule for step in best.draft.steps)]
    allow = tuple(rule.name for rule in used if rule.needs_allow)
    costs = [f"{rule.cost} ({rule.name})" for rule in used if rule.cost != EXACT]
    remaining = {best.draft.places[node][0] for node in best.fallbacks}
    cured = frozenset(
        node.name
        for node in base.as_set.plan.refused
        if remaining.isdisjoint(base.draft.places[base.own(inner)][0] for inner in nodes.with_inside(node))
    )
    remedy = replace(best.remedy, step=Step("rewrite the file", fix_command(job, allow), "; ".join(costs) or EXACT))
    return Offer(remedy, best.as_set, allow, cured)
