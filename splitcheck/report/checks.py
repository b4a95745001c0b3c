"""The one form in which every check gives its result. The gate, `diff` and the renderers read no other."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass

from splitcheck.report.partition import Caution, Source

COMPILE = "compile"
CONVERSION = "conversion"
VALUES = "values"
BUILD = "build"
SHIPPING = "shipping"


class Status(enum.IntEnum):
    """The higher, the worse."""

    PASSED = enum.auto()
    UNCHECKED = enum.auto()
    FAILED = enum.auto()


@dataclass(frozen=True)
class Check:
    """It is derived from a report, and is no part of the JSON."""

    name: str
    """What was checked. `diff` pairs the checks of its two sides by this."""
    rule: str
    """The gate's name for a failure of it."""
    status: Status
    message: str = ""
    """What failed, or why it is unchecked."""
    source: Source | None = None
    was_asked_for: bool = False
    """The user asked for this check, so it is judged even where no limit is set, and `unchecked` does not pass."""

    def __str__(self) -> str:
        if self.status == Status.UNCHECKED:
            return f"the {self.name} could not be checked: {self.message}"
        return self.message


def compile_check(error: str | None, source: Source | None = None) -> Check:
    if error is None:
        return Check(COMPILE, "compile", Status.PASSED)
    return Check(COMPILE, "compile", Status.FAILED, f"compile() raises: {error}", source)


def caution_check(caution: Caution) -> Check:
    return Check(COMPILE, "compile", Status.FAILED, caution.message, caution.source)


def statuses(checks: Iterable[Check]) -> dict[str, Status]:
    """The worst status under each name."""
    worst: dict[str, Status] = {}
    for check in checks:
        worst[check.name] = max(check.status, worst.get(check.name, Status.PASSED))
    return worst
