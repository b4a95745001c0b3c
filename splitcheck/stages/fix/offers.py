"""What `splitcheck fix` would cure, for the audit's advice. The rewrites are made in memory, and partitioned again."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath

from splitcheck.core.attempts import IN_MEMORY
from splitcheck.core.jobs import Job
from splitcheck.graph import nodes
from splitcheck.report import ModelReport, Result, Step, WayOut
from splitcheck.stages.fix.rewriter import Rewriter
from splitcheck.stages.fix.rule import EXACT
from splitcheck.stages.fix.rules import RULES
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
    rewriter, offers = Rewriter(search, ()), []
    while not search.model.stand_in_ops:
        before = rewriter.best
        rewriter.run()
        if rewriter.best.draft.steps.keys() != before.draft.steps.keys() and rewriter.best.draft.steps:
            offers.append(_offer(rewriter, search.job))
        if not rewriter.allow_all():
            break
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
    step, counts = offer.remedy.step, offer.trial.plan.counts
    way = WayOut(step.type_this, step.cost, counts.engines, counts.torch_segments)
    return replace(result, conversion=replace(result.conversion, ways_out=(*result.conversion.ways_out, way)))


def _offer(rewriter: Rewriter, job: Job) -> Offer:
    base, best = rewriter.base, rewriter.best
    used = [RULES[name] for name in dict.fromkeys(step.rule for step in best.draft.steps)]
    allow = tuple(rule.name for rule in used if rule.needs_allow)
    costs = [f"{rule.cost} ({rule.name})" for rule in used if rule.cost != EXACT]
    command = _call(job, allow) if job.path == IN_MEMORY else shlex.join(_command(job, allow))
    remaining = {best.draft.places[node][0] for node in best.fallbacks}
    cured = frozenset(
        node.name
        for node in base.as_set.plan.refused
        if remaining.isdisjoint(base.draft.places[base.own(inner)][0] for inner in nodes.with_inside(node))
    )
    remedy = replace(best.remedy, step=Step("rewrite the file", command, "; ".join(costs) or EXACT))
    return Offer(remedy, best.as_set, allow, cured)


def _call(job: Job, allow: tuple[str, ...]) -> str:
    keywords = (f", {name}={value}" for name, value in (("allow", list(allow)), ("settings", job.settings)) if value)
    return f"fixed = splitcheck.fix(program{''.join(keywords)}).program"


def _command(job: Job, allow: tuple[str, ...]) -> Iterator[str]:
    """The `fix` command, with every option of the audit that decides which rewrites are made."""
    path = f"./{job.path}" if job.path.startswith("-") else job.path
    yield from ("splitcheck", "fix", path, "--output", str(PurePath(job.path).with_suffix(".fixed.pt2")))
    options = {"--allow": list(allow), "--import": job.imports}
    typed = {name: ",".join(value) if isinstance(value, list) else value for name, value in job.settings.items()}
    options["--set"] = [f"{name}={typed[name]}" for name in sorted(typed)]
    options["--range"] = [f"{name}={','.join(map(str, sizes))}" for name, sizes in job.ranges.items()]
    if (toolchain := job.toolchain).named or job.upgrade_from:
        options |= {"--release": [toolchain.version.partition("+")[0]], "--target": [toolchain.target]}
        options["--tensorrt-version"] = [toolchain.tensorrt_version] if toolchain.tensorrt_version else []
    yield from (word for flag, values in options.items() for value in values for word in (flag, value))
    yield from ["--allow-pickle"] if job.allow_pickle else []
