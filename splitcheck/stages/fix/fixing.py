"""`splitcheck fix`: choose the rewrites, check them, find the settings, and write the program."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from splitcheck.core import files
from splitcheck.core.stored_recipe import StoredRecipe
from splitcheck.errors import SplitcheckError
from splitcheck.graph import nodes
from splitcheck.graph.archive.load import Model, open_model
from splitcheck.graph.archive.save import save_with_graph
from splitcheck.graph.dimensions import dynamic_dimensions
from splitcheck.report import Fix, human_text
from splitcheck.stages.fix import listing
from splitcheck.stages.fix.assessment import Assessment
from splitcheck.stages.fix.check import Checked, check
from splitcheck.stages.fix.commands import gate_command
from splitcheck.stages.fix.devices import on_a_device_that_runs_it
from splitcheck.stages.fix.editor import RuleAt
from splitcheck.stages.fix.recipe import best_recipe
from splitcheck.stages.fix.rewriter import Rewriter
from splitcheck.stages.fix.rule import Declined
from splitcheck.stages.fix.rules import FOR_AUTOCAST, RULES, parse_rule, real_arithmetic, resize
from splitcheck.stages.remedies.precision.share import half_share
from splitcheck.stages.remedies.remedy import NO_AUTOCAST
from splitcheck.stages.remedies.score import Values, score
from splitcheck.stages.remedies.search import Search, Trial
from splitcheck.stages.ship import shipping
from splitcheck.toolchain.call.keywords import spelt_out
from splitcheck.toolchain.call.text import call_text


def fix(search: Search, output: Path) -> Fix:
    model = search.model
    job = search.job
    rewriter, checked, recipe = _rewrites_and_recipe(search)
    settings = _settings(recipe)
    device = "cuda" if recipe.call.moves_the_program else None
    search.progress("writing")
    stored = StoredRecipe.of(settings, device, job.ranges)
    with files.replacing(output) as scratch:
        save_with_graph(model, rewriter.best.draft.program if checked else None, stored, scratch)
        if checked:
            _check_dimensions(model, scratch, job.allow_pickle)
    found = Fix(
        str(output),
        before=None if search.original.refusal else search.original.plan.counts,
        after=rewriter.best.as_set.plan.counts,
        rewrites=tuple(listing.left(rewriter)),
        settings=settings,
        device=device,
        gave_up=_what_was_given_up(recipe, search.apply(recipe.remedies[:1])),
    )
    if checked:
        applied = tuple(listing.applied(rewriter, checked, model.lacks_weights))
        notes = checked.notes
        if any(rewrite.rule == resize.RULE.name for rewrite in applied):
            notes = (resize.REFERENCE, *notes)
        found = replace(found, rewrites=applied + found.rewrites, outputs=checked.outputs, notes=notes)
    return _with_recipe(found, recipe)


def _rewrites_and_recipe(search: Search) -> tuple[Rewriter, Checked | None, Trial]:
    def recipe_for(rewritten: Assessment) -> Trial:
        search.progress("looking for settings")
        remedy = on_a_device_that_runs_it(rewritten, search.job)
        needed = (RULES[step.rule].needs for step in rewritten.draft.steps)
        return best_recipe(search, remedy, dict.fromkeys(filter(None, needed)))

    search.progress("trying rewrites")
    rewriter = Rewriter(search, list(map(parse_rule, search.job.allow)), _finishing_rules(search.original))
    rewriter.run()
    if search.job.device is None and search.original.call.moves_the_program:
        rewriter.serve_the_unmoved_file_too()
    checked = _checked(rewriter, search)
    recipe = recipe_for(rewriter.best)
    if _may_be_worse_for_its_rewrites(recipe, rewriter):
        without = recipe_for(rewriter.base)
        if (score(without).values, without.cuts) < (score(recipe).values, recipe.cuts):
            rewriter.drop(rewriter.chosen_steps, f"with the rewrites, {_shortcoming(recipe)}")
            checked = _checked(rewriter, search, adds_steps=False)
            recipe = without
    if recipe.uses_autocast and not search.original.uses_autocast:  # it widens some steps of a half-precision model
        rewriter.finish_with(FOR_AUTOCAST)
        checked = _checked(rewriter, search, adds_steps=False)
        finished = replace(rewriter.best.remedy, device=recipe.remedies[0].device)
        recipe = search.apply([finished, *recipe.remedies[1:]])
    return rewriter, checked, recipe


def _finishing_rules(original: Trial) -> list[str]:
    if original.uses_autocast:
        return FOR_AUTOCAST
    if original.compile_error or any(map(nodes.is_complex, original.plan.refused)):
        return [real_arithmetic.RULE.name]
    return []


def _may_be_worse_for_its_rewrites(recipe: Trial, rewriter: Rewriter) -> bool:
    """With --allow, the user has taken on a rule's cost, unless --precision asks for a recipe that agrees."""
    steps = rewriter.chosen_steps
    is_taken_on = any(RULES[step.rule].needs_allow for step in steps) and not recipe.search.job.precision
    if not steps or is_taken_on:
        return False
    return score(recipe).values > Values.UNCHECKED or recipe.cuts > rewriter.base.as_set.cuts


def _shortcoming(trial: Trial) -> str:
    if trial.compile_error:
        return f"compile() raises: {trial.compile_error.rstrip('.')}"
    if score(trial).values != Values.AGREE:
        return trial.verdict.report.check.message.rstrip(".")
    return f"the model is {human_text.partition(trial.plan.counts)}"


def _checked(rewriter: Rewriter, search: Search, adds_steps: bool = True) -> Checked | None:
    """Drops steps until the rest check. None where none is left."""
    search.progress("checking on the CPU")
    while True:
        if adds_steps:
            rewriter.run(verifying=True)
        rewriter.best.verify()
        steps = list(rewriter.best.draft.steps)
        if not steps:
            return None
        try:
            return check(search, rewriter.best.draft)
        except Declined as refusal:
            _drop_first_failing(steps, str(refusal), rewriter, search)


def _drop_first_failing(steps: list[RuleAt], why: str, rewriter: Rewriter, search: Search) -> None:
    """Bisect: steps[:right] passes, and steps[:wrong] fails."""
    right = 0
    wrong = len(steps)
    while wrong - right > 1:
        middle = (right + wrong) // 2
        try:
            check(search, rewriter.draft(steps[:middle]))
            right = middle
        except Declined as refusal:
            wrong = middle
            why = str(refusal)
    rewriter.drop([steps[right]], why)


def _settings(recipe: Trial) -> dict[str, Any]:
    settings = spelt_out(recipe.settings)
    if NO_AUTOCAST in recipe.remedies:
        return {name: value for name, value in settings.items() if "autocast" not in name}
    return settings


def _what_was_given_up(recipe: Trial, as_set: Trial) -> str | None:
    """`as_set` is the rewritten file under the user's own settings."""
    has_more_cuts = recipe.cuts > as_set.cuts
    if NO_AUTOCAST not in recipe.remedies and not has_more_cuts:
        return None
    why = _shortcoming(as_set)
    if NO_AUTOCAST in recipe.remedies:
        return f"The recipe gives up half precision. With autocast, {why}, and no exclusion cured that."
    return f"The recipe gives up {human_text.partition(as_set.plan.counts)}, with which {why}."


def _with_recipe(found: Fix, recipe: Trial) -> Fix:
    search = recipe.search
    job = search.job
    call = replace(recipe.call, settings=found.settings)
    found = replace(
        found,
        compile_call=call_text(call, found.output, job.ship_as, job.imports, search.model.stand_in_classes),
        added=tuple(remedy.step for remedy in recipe.remedies if remedy.settings),
        compile_error=recipe.compile_error,
        precision=job.precision,
        shipping=tuple(shipping(recipe, route) for route in job.ship_as),
    )
    if score(recipe).values != Values.AGREE:
        in_vain = (remedy.step.type_this for remedy in search.tried if remedy not in recipe.remedies)
        found = replace(found, tried=tuple(dict.fromkeys(in_vain)))
    if recipe.refusal:
        return found
    lowered = recipe.partitioner.lowered
    found = replace(found, with_settings=recipe.plan.counts)
    if lowered.half or NO_AUTOCAST in recipe.remedies:
        found = replace(found, half_share=half_share(lowered))
    if recipe.compile_error:
        return found
    if job.save_outputs:
        verdict = recipe.verified_in_full(search.progress)
    else:
        verdict = recipe.verdict
    return replace(found, verification=verdict.report, gate_command=gate_command(job, found.output, recipe.plan.counts))


def _check_dimensions(original: Model, written: Path, allow_pickle: bool) -> None:
    """Both files are read afresh: a size that tracing has frozen is frozen in every program in memory."""
    assert original.path
    with open_model(original.path, allow_pickle) as old, open_model(written, allow_pickle) as new:
        before = dynamic_dimensions(old.program)
        after = dynamic_dimensions(new.program)
    for name, dimension in before.items():
        if after.get(name) != dimension:
            raise SplitcheckError(
                f"Nothing was written: {name} takes {dimension}, and the rewritten program would not keep that. "
                "Export with a fixed size, or compile inside `splitcheck.policy(...)`."
            )
