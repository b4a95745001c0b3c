"""What `splitcheck fix` would cure, for the audit's advice. The rewrites are made in memory, and partitioned again."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath

from splitcheck.core.attempts import IN_MEMORY
from splitcheck.core.jobs import Job
from splitcheck.core.policies import STOCK
from splitcheck.graph import nodes
from splitcheck.graph.archive.load import Model
from splitcheck.report import ModelReport, Result, Step, WayOut
from splitcheck.stages.fix.rewriter import Search
from splitcheck.stages.fix.rule import EXACT
from splitcheck.stages.fix.rules import RULES
from splitcheck.toolchain.partitioning.partition import Partitioner, Scenario


@dataclass(frozen=True)
class Offer:
    step: Step
    fixed: Partitioner
    allow: tuple[str, ...]
    cured: frozenset[str]
    """The names of the lowered nodes that no longer fall back."""
    cures_conversion: bool


def fix_offers(model: Model, partitioner: Partitioner, job: Job) -> list[Offer]:
    """Without `--allow`, and with it where that adds a rewrite. `fix` refuses a model that it cannot run."""
    search, offers = Search(model, partitioner, job, ()), []
    while not model.stand_in_ops:
        before = search.best
        search.run()
        if search.best.draft.steps.keys() != before.draft.steps.keys() and search.best.draft.steps:
            offers.append(_offer(search, job))
        if not search.allow_all():
            break
    return offers


def with_offers(report: ModelReport, offers: list[Offer]) -> ModelReport:
    """Marks the fallbacks that `fix` cures, and lists it among the ways out of a converter's failure."""
    for offer in reversed(offers):
        report = replace(report, results=tuple(_with_cures(result, offer) for result in report.results))
    if offer_found := next((offer for offer in offers if offer.cures_conversion), None):
        report = replace(report, results=tuple(_with_way_out(result, offer_found) for result in report.results))
    return report


def _with_cures(result: Result, offer: Offer) -> Result:
    command = " ".join(["splitcheck fix", *(f"--allow {name}" for name in offer.allow)])
    marked = (replace(each, fixed_by=command) if each.node in offer.cured else each for each in result.fallbacks)
    return replace(result, fallbacks=tuple(marked))


def _with_way_out(result: Result, offer: Offer) -> Result:
    if not result.conversion or not result.conversion.failures:
        return result
    counts = offer.fixed.plan(Scenario(STOCK)).counts
    way = WayOut(offer.step.type_this, offer.step.cost, counts.engines, counts.torch_segments)
    return replace(result, conversion=replace(result.conversion, ways_out=(*result.conversion.ways_out, way)))


def _offer(search: Search, job: Job) -> Offer:
    base, best = search.base, search.best
    used = [RULES[name] for name in dict.fromkeys(step.rule for step in best.draft.steps)]
    allow = tuple(rule.name for rule in used if rule.needs_allow)
    costs = [f"{rule.cost} ({rule.name})" for rule in used if rule.cost != EXACT]
    command = _call(job, allow) if job.path == IN_MEMORY else shlex.join(_command(job, allow))
    remaining = {best.draft.places[node][0] for node in best.fallbacks}
    plan = base.partitioner.plan(Scenario(STOCK))
    cured = frozenset(
        node.name
        for node in plan.ops(engine=False)
        if node not in plan.supported
        and remaining.isdisjoint(base.draft.places[base.own(each)][0] for each in nodes.with_inside(node))
    )
    step = Step("rewrite the file", command, "; ".join(costs) or EXACT)
    return Offer(step, best.partitioner, allow, cured, bool(base.failing) and not best.failing)


def _call(job: Job, allow: tuple[str, ...]) -> str:
    keywords = (f", {name}={value}" for name, value in (("allow", list(allow)), ("settings", job.settings)) if value)
    return f"fixed = splitcheck.fix(program{''.join(keywords)}).program"


def _command(job: Job, allow: tuple[str, ...]) -> Iterator[str]:
    """With every option of the audit that decides which rewrites are made."""
    path = f"./{job.path}" if job.path.startswith("-") else job.path
    yield from ("splitcheck", "fix", path, "--output", str(PurePath(job.path).with_suffix(".fixed.pt2")))
    options = {"--allow": list(allow), "--import": job.imports}
    options["--set"] = [
        f"{name}={','.join(x) if isinstance(x, list) else x}" for name, x in sorted(job.settings.items())
    ]
    options["--range"] = [f"{name}={','.join(map(str, sizes))}" for name, sizes in job.ranges.items()]
    if (toolchain := job.toolchain).named or job.upgrade_from:
        options |= {"--release": [toolchain.version.partition("+")[0]], "--target": [toolchain.target]}
        options["--tensorrt-version"] = [toolchain.tensorrt_version] if toolchain.tensorrt_version else []
    yield from (word for flag, values in options.items() for value in values for word in (flag, value))
    yield from ["--allow-pickle"] if job.allow_pickle else []
