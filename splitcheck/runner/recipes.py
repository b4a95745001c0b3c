"""`--recipe`, and saying when a file is judged under other settings than its own."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from splitcheck.core.jobs import Job
from splitcheck.core.location import Location
from splitcheck.core.stored_recipe import StoredRecipe, read_recipe, without_files
from splitcheck.errors import UsageError
from splitcheck.toolchain.install.settings import PRECISION_SETTINGS, check_settings


def required_recipe(path: str) -> StoredRecipe:
    recipe = read_recipe(Path(path))
    if recipe is None:
        raise UsageError(f"{path} holds no recipe. `splitcheck fix` writes a file that does, or leave out --recipe.")
    return recipe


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


def departure_from_recipe(job: Job) -> str | None:
    """A note, where the job's file has a recipe and the job is another."""
    if job.fix:
        return None
    try:
        recipe = read_recipe(Path(job.path))
    except UsageError as error:
        return str(error)
    differences = list(_differences(recipe, job)) if recipe else []
    if not differences:
        return None
    advice = "" if job.recipe else " Add --recipe to judge what ships."
    return f"This is not the recipe that the file holds: it differs in {', '.join(differences)}.{advice}"


def _differences(recipe: StoredRecipe, job: Job) -> Iterator[str]:
    settings = without_files(job.settings)
    for name in sorted({*settings, *recipe.settings}):
        if settings.get(name) != recipe.settings.get(name):
            yield name
    if recipe.device == "cuda" and job.device != "cuda":
        yield "the device"
    if recipe.ranges != job.ranges:
        yield "the ranges"
