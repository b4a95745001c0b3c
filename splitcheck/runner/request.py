"""One model's job and gate. Flags, YAML and Python all make theirs here, from the keys of a config."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from splitcheck.core.attempts import Attempt
from splitcheck.core.jobs import Job, Options, Toolchains
from splitcheck.core.location import Location
from splitcheck.core.policies import STOCK
from splitcheck.core.releases import NEWEST
from splitcheck.errors import UsageError
from splitcheck.gate.limits import Limits
from splitcheck.runner.recipes import on_top_of, required_recipe, to_fix_with, usable_recipe
from splitcheck.runner.sample_paths import SamplePaths
from splitcheck.toolchain.install.locate import locate
from splitcheck.toolchain.install.settings import check_settings

_READ_FIRST = ("policies", "precision", "inputs", "reference", "save_outputs", "recipe", "device", "ranges")
"""The options that decide others."""
_WORK_THAT_NO_CHECK_READS = {"time", "rounds", "warmup", "cuda_graphs", "drift", "images", "model_outputs", "onnx"}
_TOLD_BY_THE_REPORT = {"policies", "settings", "precision", "device", "recipe", "verify", "build", "ship_as"}
RECORDED_OPTIONS = Options.model_fields.keys() - _WORK_THAT_NO_CHECK_READS - _TOLD_BY_THE_REPORT - {"save_outputs"}
"""A report records these, and `diff` repeats them. A new option is among them unless it is taken out here."""
RECORDED_LIMITS = Limits.model_fields.keys() & Job.model_fields.keys()
"""So are the limits that the job has too, as they decide a verdict."""


@dataclass(frozen=True)
class Request:
    job: Job
    limits: Limits
    attempt: Attempt

    @property
    def reads(self) -> list[Path]:
        return [Path(path) for path in (self.job.path, *self.job.paths, *self.limits.paths)]

    @property
    def asked(self) -> dict[str, Any]:
        return self.job.model_dump(mode="json", include=RECORDED_OPTIONS | RECORDED_LIMITS, exclude_defaults=True)


def make_requests(path: str, asked: Mapping[str, Any], attempt: Attempt | None = None) -> list[Request]:
    """The requests for one model: one for each release and target."""
    options = dict(asked)
    limits = Limits.checked(options.pop("gate", None))
    who = Toolchains.checked({key: options.pop(key) for key in Toolchains.model_fields if key in options})
    options |= {"path": path, "denied_ops": limits.deny_ops} | limits.model_dump(include=RECORDED_LIMITS)
    general = Options.checked({key: options[key] for key in _READ_FIRST if key in options})
    samples = SamplePaths(general.inputs, general.save_outputs)
    options.setdefault("typed_inputs", general.inputs)
    options |= {"inputs": samples.files, "input_notes": samples.notes}
    if not options.get("fix"):  # that verifies its own recipe
        options |= dict.fromkeys(limits.needs, True)
        if general.save_outputs or general.reference:
            options["verify"] = True
    recipe = required_recipe(path) if general.recipe else None
    if options.get("fix"):
        recipe = recipe or usable_recipe(path)
    if recipe:
        options["device"] = general.device or recipe.device
        options["ranges"] = recipe.ranges | general.ranges
    requests = []
    for toolchain, own in _shares(_toolchains(who), general.policies).items():
        given = options.get("settings") or {}
        if options.get("fix"):
            own |= to_fix_with(recipe, given, general.precision, toolchain, path)
        else:
            settings = check_settings(given, general.precision, toolchain)
            own["settings"] = on_top_of(recipe, settings, toolchain, path) if recipe else settings
        job = Job.checked(options | own | {"toolchain": toolchain})
        requests.append(Request(job, limits, attempt or Attempt()))
    if len(requests) > 1 and attempt and attempt.output:
        raise UsageError(f"One file is written, so name one release and one target, and not {len(requests)}.")
    return requests


def _toolchains(who: Toolchains) -> Iterator[Location]:
    if who.tensorrt_version and set(who.targets) - {"standard"}:
        raise UsageError("--tensorrt-version is about standard TensorRT. Audit the rtx targets in a run without it.")
    is_named = bool(who.releases or who.targets or who.tensorrt_version)
    for found in list(map(locate, who.releases)) or [locate()]:
        for target in who.targets or ["standard" if who.tensorrt_version else found.target]:
            yield replace(found, target=target, tensorrt_version=who.tensorrt_version, named=is_named)


def _shares(toolchains: Iterable[Location], policies: list[str]) -> dict[Location, dict[str, Any]]:
    """What each toolchain is asked. The newest release answers for the policies that an older one lacks."""
    shares: dict[Location, dict[str, Any]] = {}
    lacking = []
    for toolchain in toolchains:
        if toolchain.has_policies:
            shares[toolchain] = {}
            continue
        lacking.append(toolchain)
        if not policies or STOCK.name in policies:
            shares[toolchain] = {"policies": [STOCK.name]}
    if newer := [name for name in policies if name != STOCK.name]:
        for old in lacking:
            new = locate(NEWEST)
            new = replace(old, package=new.package, fetched=new.fetched, why=f"{old.version} has no policy but stock")
            shares.setdefault(new, {"policies": newer, "upgrade_from": old.version})
    return shares
