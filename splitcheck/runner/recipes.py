"""`--recipe`, what `fix` starts from, and saying when a file is judged under other settings than its own."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from splitcheck.core.jobs import Job
from splitcheck.core.location import Location
from splitcheck.core.stored_recipe import StoredRecipe, read_recipe, without_files
from splitcheck.errors import UsageError
from splitcheck.toolchain.install.settings import PRECISION_SETTINGS, check_settings, signature, without_precision


def required_recipe(path: str) -> StoredRecipe:
    recipe = read_recipe(Path(path))
    if recipe is None:
        raise UsageError(f"{path} holds no recipe. `splitcheck fix` writes a file that does, or leave out --recipe.")
    return recipe


def usable_recipe(path: str) -> StoredRecipe | None:
    """`fix` does without one that it cannot read, and a note says so."""
    try:
        return read_recipe(Path(path))
    except UsageError:
        return None


def to_fix_with(
    recipe: StoredRecipe | None, own: Mapping[str, Any], precision: str | None, toolchain: Location, path: str
) -> dict[str, Any]:
    """The options of the job. `fix` writes the precision into the file, so it takes autocast's settings for that."""
    settings = check_settings(own, None, toolchain)
    named = without_precision(settings)[0]
    if precision and named and named != precision:
        raise UsageError(f"--precision asks for {precision}, and the settings for {named}. Leave one of them out.")
    if recipe:
        known = {name: value for name, value in recipe.settings.items() if name in signature(toolchain)}
        settings = on_top_of(recipe.model_copy(update={"settings": known}), settings, toolchain, path)
    precision = precision or named or without_precision(settings)[0]
    replaced = [name for name in settings if "autocast" in name]
    if precision:
        replaced += settings.keys() & {"enabled_precisions"}
        replaced += ["use_explicit_typing"] if settings.get("use_explicit_typing") is False else []
    autocast = {name: settings.pop(name) for name in replaced}
    return {"settings": settings, "precision": precision, "autocast": autocast}


def on_top_of(recipe: StoredRecipe, own: Mapping[str, Any], toolchain: Location, path: str) -> dict[str, Any]:
    """The user's settings add to a list of the recipe's, and replace any other value."""
    try:
        settings = check_settings(recipe.settings, None, toolchain)
    except UsageError as error:
        raise UsageError(
            f"The recipe in {path} cannot be used. {error} Run `splitcheck fix` for this release."
        ) from None
    for name, value in own.items():
        if isinstance(value, list) and name not in PRECISION_SETTINGS:
            value = sorted({*(settings.get(name) or ()), *value})
        settings[name] = value
    return settings


def recipe_notes(job: Job) -> Iterator[str]:
    """Where the job's file has a recipe and the job is another, or `fix` has taken settings for something else."""
    try:
        recipe = read_recipe(Path(job.path))
    except UsageError as error:
        recipe = None
        yield str(error)
    if job.fix:
        yield from _of_fix(recipe, job)
    elif recipe and (differences := list(_differences(recipe, job))):
        advice = "" if job.recipe else " Add --recipe to judge what ships."
        yield f"This is not the recipe that the file holds: it differs in {', '.join(differences)}.{advice}"


def _of_fix(recipe: StoredRecipe | None, job: Job) -> Iterator[str]:
    if recipe:
        lacking = ", ".join(sorted(recipe.settings.keys() - signature(job.toolchain).keys()))
        but = f", but for {lacking}, which this release lacks" if lacking else ""
        yield f"The file was fixed before, so this starts from the recipe that it holds{but}."
    if job.autocast and job.precision:
        yield (
            f"--precision {job.precision} takes the place of {', '.join(job.autocast)}: the casts are written into "
            "the file, so the call needs no autocast."
        )
    elif job.autocast:
        yield f"With no precision to go by, {', '.join(job.autocast)} would do nothing, and the recipe does without."


def _differences(recipe: StoredRecipe, job: Job) -> Iterator[str]:
    settings = without_files(job.settings)
    for name in sorted({*settings, *recipe.settings}):
        if settings.get(name) != recipe.settings.get(name):
            yield name
    if recipe.device == "cuda" and job.device != "cuda":
        yield "the device"
    if recipe.ranges != job.ranges:
        yield "the ranges"
