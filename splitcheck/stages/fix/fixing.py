"""`splitcheck fix`: choose the rewrites, check them, find the types and the settings, and write the program."""

from dataclasses import replace
from pathlib import Path

from splitcheck.core import files
from splitcheck.core.stored_recipe import StoredRecipe
from splitcheck.errors import SplitcheckError
from splitcheck.graph.archive.load import Model, open_model
from splitcheck.graph.archive.save import save_with_graph
from splitcheck.graph.dimensions import dynamic_dimensions
from splitcheck.report import Fix, human_text
from splitcheck.stages.diagnose.cautions import cautions
from splitcheck.stages.estimate import estimate
from splitcheck.stages.fix import listing
from splitcheck.stages.fix.check import Checked, check
from splitcheck.stages.fix.commands import gate_command
from splitcheck.stages.fix.recipe import best_recipe, shortcoming
from splitcheck.stages.fix.rewriter import Rewriter
from splitcheck.stages.fix.rule import Declined
from splitcheck.stages.fix.rules import RULES, parse_rule
from splitcheck.stages.remedies.fewest import culprit
from splitcheck.stages.remedies.precision.always_wide import MASKED_ROWS, first_typing
from splitcheck.stages.remedies.precision.layers import kept_wide
from splitcheck.stages.remedies.precision.share import half_share
from splitcheck.stages.remedies.score import Values, result
from splitcheck.stages.remedies.search import Search, Trial
from splitcheck.stages.ship import shipping
from splitcheck.toolchain.call.keywords import spelt_out
from splitcheck.toolchain.call.text import call_text


def fix(search: Search, output: Path) -> Fix:
    job = search.job
    rewriter, checked, recipe = _rewrites_and_recipe(search)
    call = replace(recipe.call, settings=spelt_out(recipe.settings))
    found = Fix(
        str(output),
        before=None if search.original.refusal else search.original.plan.counts,
        after=rewriter.best.as_set.plan.counts,
        rewrites=(*listing.applied(rewriter, checked, search.model.lacks_weights), *listing.left(rewriter)),
        outputs=checked.outputs,
        notes=checked.notes,
        settings=dict(call.settings),
        device="cuda" if call.moves_the_program else None,
        gave_up=_partition_given_up(recipe),
        compile_call=call_text(call, str(output), job.ship_as, job.imports, search.model.stand_in_classes),
        added=tuple(remedy.step for remedy in recipe.remedies if remedy.settings),
        compile_error=recipe.compile_error,
        precision=job.precision,
        in_float32=tuple(kept_wide(recipe.typing)) if recipe.typing else (),
        estimate_before=estimate(search.original),
        estimate=estimate(recipe),
        shipping=tuple(shipping(recipe, route) for route in job.ship_as),
    )
    if result(recipe).values != Values.AGREE:
        in_vain = (remedy.step.type_this for remedy in search.tried if remedy not in recipe.remedies)
        found = replace(found, tried=tuple(dict.fromkeys(filter(None, in_vain))))
    if not recipe.refusal:
        found = _with_what_it_compiles_to(found, recipe)
    _write(recipe, StoredRecipe.of(found.settings, found.device, job.ranges), output)
    return found


def _write(recipe: Trial, stored: StoredRecipe, output: Path) -> None:
    """This comes last, so that nothing is written where anything else has raised."""
    search = recipe.search
    search.progress("writing")
    program = recipe.lowering.program
    is_changed = program is not search.model.program
    with files.replacing(output) as scratch:
        save_with_graph(search.model, program if is_changed else None, stored, scratch)
        if is_changed:
            _check_dimensions(search.model, scratch, search.job.allow_pickle)


def _rewrites_and_recipe(search: Search) -> tuple[Rewriter, Checked, Trial]:
    search.progress("trying rewrites")
    rewriter = Rewriter(search, list(map(parse_rule, search.job.allow)))
    rewriter.run()
    if search.job.device is None and search.original.call.moves_the_program:
        rewriter.serve_the_unmoved_file_too()
    if typing := first_typing(rewriter.best.as_set):
        rewriter.add_for_half_precision(step for step, why in typing.wide.items() if why == MASKED_ROWS)
    checked = _checked(rewriter, search)
    recipe = best_recipe(search, rewriter.best)
    if _may_be_worse_for_its_rewrites(recipe, rewriter):
        base = rewriter.base
        without = best_recipe(search, base)
        if (result(without).values, without.cuts) < (result(recipe).values, recipe.cuts):
            rewriter.drop(rewriter.chosen_steps, f"with the rewrites, {shortcoming(recipe)}")
            checked = _checked(rewriter, search, adds_steps=False)
            recipe = without if rewriter.best is base else best_recipe(search, rewriter.best)
    return rewriter, checked, recipe


def _may_be_worse_for_its_rewrites(recipe: Trial, rewriter: Rewriter) -> bool:
    """With --allow, the user has taken on a rule's cost, unless --precision asks for a recipe that agrees."""
    steps = rewriter.chosen_steps
    is_taken_on = any(RULES[step.rule].needs_allow for step in steps) and not recipe.search.job.precision
    if not steps or is_taken_on:
        return False
    return result(recipe).values > Values.UNCHECKED or recipe.cuts > rewriter.base.as_set.cuts


def _checked(rewriter: Rewriter, search: Search, adds_steps: bool = True) -> Checked:
    """Drops steps until the rest check."""
    search.progress("checking on the CPU")
    while True:
        if adds_steps:
            rewriter.run(verifying=True)
        rewriter.best.verify()
        steps = list(rewriter.best.draft.steps)
        if not steps:
            return Checked()
        try:
            return check(search, rewriter.best.draft)
        except Declined as refusal:
            step, why = culprit(steps, lambda some: check(search, rewriter.draft(some)), Declined, refusal)
            rewriter.drop([step], str(why))


def _partition_given_up(recipe: Trial) -> str | None:
    """Against the same program under the user's own settings."""
    as_set = recipe.search.apply(remedy for remedy in recipe.remedies if not remedy.settings)
    if not recipe.settings.get("torch_executed_ops") or recipe.cuts <= as_set.cuts:
        return None
    return f"The recipe gives up {human_text.partition(as_set.plan.counts)}, with which {shortcoming(as_set)}."


def _with_what_it_compiles_to(found: Fix, recipe: Trial) -> Fix:
    search = recipe.search
    lowered = recipe.partitioner.lowered
    raising = tuple(caution for caution in cautions(recipe.partitioner, recipe.plan) if caution.raises)
    share = half_share(lowered) if lowered.half or recipe.typing else None
    found = replace(found, with_settings=recipe.plan.counts, cautions=raising, half_share=share)
    if recipe.compile_error:
        return found
    verdict = recipe.verified_in_full(search.progress) if search.job.save_outputs else recipe.verdict
    return replace(found, verification=verdict.report, gate_command=gate_command(search.job, found, recipe.plan.counts))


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
