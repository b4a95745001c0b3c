"""`splitcheck fix`: choose the rewrites, check them, find the settings, and write the program."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from torch.fx import Node

from splitcheck.core import files
from splitcheck.core.attempts import Progress
from splitcheck.core.reasons import MEANT
from splitcheck.errors import SplitcheckError
from splitcheck.graph import nodes
from splitcheck.graph.archive.load import Model, open_model
from splitcheck.graph.archive.save import save_with_graph
from splitcheck.graph.dimensions import dynamic_dimensions
from splitcheck.report import Fix, Rewrite
from splitcheck.stages.fix.calls import compile_call
from splitcheck.stages.fix.check import Checked, check
from splitcheck.stages.fix.editor import RuleAt
from splitcheck.stages.fix.recipe import best_recipe
from splitcheck.stages.fix.rewriter import Rewriter
from splitcheck.stages.fix.rule import EXACT, Declined
from splitcheck.stages.fix.rules import RULES, parse_rule, resize
from splitcheck.stages.remedies.precision import half_share
from splitcheck.stages.remedies.search import Search, Trial
from splitcheck.stages.ship import shipping
from splitcheck.toolchain.install.keywords import spelt_out


def fix(search: Search, output: Path, progress: Progress) -> Fix:
    """Writes the rewritten model and finds its recipe. The rewrites are chosen and checked without autocast."""
    model, job = search.model, search.job
    progress("trying rewrites")
    rewriter = Rewriter(search.without_autocast(), list(map(parse_rule, job.allow)))
    rewriter.run()
    progress("checking on the CPU")
    checked = _checked(rewriter, search)
    progress("looking for settings")
    rewritten = search.apply([rewriter.best.remedy])  # held, so that the search shares its lowering
    recipe = best_recipe(search, rewriter.best.remedy)
    progress("writing")
    with files.replacing(output) as scratch:
        save_with_graph(model, rewriter.best.draft.program if checked else None, scratch)
        if checked:
            _check_dimensions(model, scratch, job.allow_pickle)
    before, after = (
        (in_float32.as_set if trial.refusal else trial).plan.counts
        for trial, in_float32 in ((search.original, rewriter.base), (rewritten, rewriter.best))
    )
    rewrites = (*_applied(rewriter, checked, model.lacks_weights), *_left(rewriter))
    found = Fix(str(output), before, after, rewrites)
    if checked:
        has_resize = any(rewrite.applied and rewrite.rule == resize.RULE.name for rewrite in rewrites)
        found = replace(found, outputs=checked.outputs, notes=(resize.REFERENCE,) * has_resize + checked.notes)
    return _with_recipe(found, recipe, search)


def _with_recipe(found: Fix, recipe: Trial, search: Search) -> Fix:
    lowered = None if recipe.refusal else recipe.partitioner.lowered
    verification = None if recipe.compile_error else recipe.verdict.report
    routes = search.job.ship_as
    in_vain = (remedy.step.type_this for remedy in search.tried if remedy not in recipe.remedies)
    return replace(
        found,
        settings=spelt_out(recipe.settings),
        compile_call=compile_call(found.output, search.model.program, search.ranges, recipe.settings, routes),
        added=tuple(remedy.step for remedy in recipe.remedies if remedy.settings),
        with_settings=recipe.plan.counts if lowered else None,
        compile_error=recipe.compile_error,
        verification=verification,
        precision=search.job.precision,
        half_share=half_share(lowered.module) if lowered and lowered.half else None,
        shipping=tuple(shipping(search, recipe, route) for route in routes),
        tried=() if verification and verification.verdict == "agrees" else tuple(dict.fromkeys(in_vain)),
    )


def _checked(rewriter: Rewriter, search: Search) -> Checked | None:
    """Drops steps until the rest check. None where none is left."""
    while True:
        rewriter.run(verifying=True)
        if not (steps := list(rewriter.best.draft.steps)):
            return None
        try:
            return check(search, rewriter.best.draft)
        except Declined as refusal:
            right, wrong, why = 0, len(steps), str(refusal)
        while wrong - right > 1:  # the first so many steps check, and the first so many do not
            middle = (right + wrong) // 2
            try:
                check(search, rewriter.draft(steps[:middle]))
                right = middle
            except Declined as refusal:
                wrong, why = middle, str(refusal)
        rewriter.drop([steps[right]], why)


def _applied(rewriter: Rewriter, checked: Checked | None, weightless: bool) -> Iterator[Rewrite]:
    for step, node in rewriter.best.draft.steps.items():
        rule, is_original = RULES[step.rule], len(step.place) == 1
        detail = rule.becomes if rule.cost == EXACT else f"{rule.becomes}. Numerical cost: {rule.cost}"
        error = checked.errors.get(step, 0.0) if checked and is_original else None
        checks = rewriter.checks_of(step)
        if checked and step not in checked.ran:
            checks |= dict.fromkeys(["the whole model", "engine values"], "no run took its branch")
        if weightless:
            checks |= dict.fromkeys(["the whole model", "engine values"], "the file has no weights")
        yield replace(
            Rewrite(node.name, nodes.op_name(node), True, detail, nodes.source(node), error, rule.name),
            checked=tuple(name for name, why_not in checks.items() if why_not is None),
            unchecked={name: why_not for name, why_not in checks.items() if why_not},
        )


def _left(rewriter: Rewriter) -> Iterator[Rewrite]:
    """Every node that still falls back, fails or differs."""
    trial = rewriter.best

    def entry(node: Node, trouble: str, usual: str = "no rule has another form for it") -> Rewrite:
        steps = (RuleAt(trial.draft.places.get(node, ()), name) for name in RULES)
        step = next(filter(rewriter.tried.__contains__, steps), None)
        why, rule = (rewriter.tried[step], step.rule) if step else (usual, None)
        return Rewrite(node.name, nodes.op_name(node), False, why, nodes.source(node), None, rule, trouble)

    for node, reasons in trial.fallbacks.items():
        trouble = ", ".join(dict.fromkeys(reason.code for reason in reasons))
        meant = [reason.message for reason in reasons if reason.code in MEANT]
        yield entry(node, trouble, *meant[:1])
    yield from (entry(node, why) for node, why in trial.failing.items())
    yield from (entry(node, f"it computes something else: {why}") for node, why in trial.differing.items())


def _check_dimensions(original: Model, written: Path, allow_pickle: bool) -> None:
    """Both files are read afresh: a size that tracing has frozen is frozen in every program in memory."""
    assert original.path
    with open_model(original.path, allow_pickle) as old, open_model(written, allow_pickle) as new:
        before, after = dynamic_dimensions(old.program), dynamic_dimensions(new.program)
    for name, dimension in before.items():
        if after.get(name) != dimension:
            raise SplitcheckError(
                f"Nothing was written: {name} takes {dimension}, and the rewritten program would not keep that. "
                "Export with a fixed size, or compile inside `splitcheck.policy(...)`."
            )
