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
from splitcheck.runner.recipes import on_top_of, required_recipe
from splitcheck.runner.sample_paths import sample_files
from splitcheck.toolchain.install.locate import locate
from splitcheck.toolchain.install.settings import check_settings

_READ_FIRST = ("policies", "precision", "inputs", "save_outputs", "recipe", "device", "ranges")
"""The options that decide others."""


@dataclass(frozen=True)
class Request:
    job: Job
    limits: Limits
    attempt: Attempt

    @property
    def reads(self) -> list[Path]:
        return [Path(path) for path in (self.job.path, *self.job.paths, *self.limits.paths)]


def make_requests(path: str, asked: Mapping[str, Any], attempt: Attempt | None = None) -> list[Request]:
    """The requests for one model: one for each release and target."""
    options = dict(asked)
    limits = Limits.checked(options.pop("gate", None))
    who = Toolchains.checked({key: options.pop(key) for key in Toolchains.model_fields if key in options})
    options |= dict.fromkeys(limits.needs, True) | {"path": path, "denied_ops": limits.deny_ops}
    options["max_relative_error"] = limits.max_relative_error
    general = Options.checked({key: options[key] for key in _READ_FIRST if key in options})
    options["inputs"] = sample_files(general.inputs, general.save_outputs)
    if general.save_outputs and not options.get("fix"):
        options["verify"] = True
    recipe = required_recipe(path) if general.recipe else None
    if recipe:
        options["device"] = general.device or recipe.device
        options["ranges"] = recipe.ranges | general.ranges
    requests = []
    for toolchain, own in _shares(_toolchains(who), general.policies).items():
        settings = check_settings(options.get("settings") or {}, general.precision, toolchain)
        if recipe:
            settings = on_top_of(recipe, settings, toolchain, path)
        job = Job.checked(options | own | {"toolchain": toolchain, "settings": settings})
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
