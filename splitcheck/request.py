"""One model's job and gate. Flags, YAML and Python all make theirs here, from the keys of a config."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from splitcheck.attempts import Attempt
from splitcheck.gate.limits import Limits
from splitcheck.jobs import Job
from splitcheck.location import Location
from splitcheck.policies import STOCK
from splitcheck.toolchain.settings import check_settings


@dataclass(frozen=True)
class Request:
    job: Job
    limits: Limits
    attempt: Attempt

    @property
    def covered(self) -> list[str]:
        """The policies that the gate judges."""
        return self.job.policies or [STOCK.name]

    @property
    def reads(self) -> list[Path]:
        return [Path(each) for each in (self.job.path, *self.job.paths, *self.limits.paths)]


def make_request(path: str, asked: Mapping[str, Any], toolchain: Location, attempt: Attempt | None = None) -> Request:
    options = dict(asked)
    limits = Limits.checked(options.pop("gate", None))
    options |= dict.fromkeys(limits.needs, True)
    options["settings"] = check_settings(options.get("settings") or {}, toolchain)
    job = Job.checked(options | {"path": path, "toolchain": toolchain, "denied_ops": limits.deny_ops})
    return Request(job, limits, attempt or Attempt())
