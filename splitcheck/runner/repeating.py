"""The options with which `diff` asks of a model what a report has asked of another. The user's own come on top."""

from collections.abc import Mapping
from typing import Any

from splitcheck.core.jobs import Toolchains
from splitcheck.errors import UsageError
from splitcheck.report import ModelReport
from splitcheck.runner.request import RECORDED_LIMITS, RECORDED_OPTIONS, make_requests
from splitcheck.toolchain.install.settings import PRECISION_SETTINGS, check_settings, signature, without_precision


def require_repeatable(old: ModelReport, own: Mapping[str, Any]) -> None:
    """Anyone may have written a report, so it names no code to run, and no option but those that are recorded."""
    recorded = old.asked or {}
    if recorded.get("imports") and "imports" not in own:
        raise UsageError(
            f"The report of {old.path} was written with --import {recorded['imports']}. "
            "`diff` runs no code that only a report names, so give it --import too."
        )
    if unknown := recorded.keys() - RECORDED_OPTIONS - RECORDED_LIMITS:
        raise UsageError(f"The report of {old.path} was written with {min(unknown)}, which needs a newer splitcheck.")


def checked_as(old: list[ModelReport], own: Mapping[str, Any]) -> dict[str, Any]:
    """With the toolchains, checks, limits, inputs and ranges of a report's entries."""
    results = [result for model in old for result in model.results]
    recorded = dict(old[0].asked or {})
    limits = {name: recorded.pop(name) for name in RECORDED_LIMITS & recorded.keys()}
    recorded.pop("imports", None)
    if own.get("recipe"):
        recorded.pop("ranges", None)
    steps = {
        "verify": any(result.verification for result in results),
        "build": any(result.builds is not None for result in results),
        "ship_as": sorted({found.route for result in results for found in result.shipping}),
    }
    return {**_named_toolchains(old), **steps, **recorded, **own, "gate": limits}


def _named_toolchains(old: list[ModelReport]) -> dict[str, Any]:
    options: dict[str, Any] = {"releases": [], "targets": []}
    for model in old:
        if model.toolchain and model.toolchain.named:
            options["targets"].append(model.toolchain.target)
            options["tensorrt_version"] = model.toolchain.tensorrt_version
            if model.upgrade_from or not model.toolchain.why:
                options["releases"].append(model.upgrade_from or model.toolchain.torch_tensorrt.partition("+")[0])
    return options


def compiled_as(old: ModelReport, asked: Mapping[str, Any]) -> dict[str, Any]:
    """With the settings, the precision and the device of a report's entry."""
    options = dict(asked)
    if asked.get("recipe"):
        return options
    options.setdefault("device", old.device)
    who = {name: asked[name] for name in (*Toolchains.model_fields, "policies") if name in asked}
    toolchain = make_requests(old.path, who)[0].job.toolchain
    own = check_settings(asked.get("settings") or {}, None, toolchain)
    precision, settings = without_precision(old.settings)
    kept = {name: value for name, value in settings.items() if name in signature(toolchain)}
    if own.keys().isdisjoint(PRECISION_SETTINGS):
        options.setdefault("precision", precision)
    return options | {"settings": kept | own}
