"""What the gate made of a model."""

from dataclasses import dataclass, field

from splitcheck.report.partition import Source

NOT_ASKED = "not asked for"


@dataclass(frozen=True)
class Violation:
    rule: str
    message: str
    policy: str | None = None
    source: Source | None = None
    unanswered: bool = False
    """It stands for a check that gave no answer, and not for a failure."""


@dataclass(frozen=True)
class WaiverUse:
    target: str
    note: str
    matches: int


@dataclass(frozen=True)
class Gate:
    passed: bool = True
    violations: tuple[Violation, ...] = ()
    policies: tuple[str, ...] = ()
    """The policies that were judged. Empty where no limit was set."""
    emulated: bool = False
    """The gate passed on an emulated policy, and did not judge what ships today."""
    waivers: tuple[WaiverUse, ...] = ()
    notes: tuple[str, ...] = ()
    checked: tuple[str, ...] = ()
    """The steps that ran in full, out of partition, conversion, values, build and each way of shipping."""
    unchecked: dict[str, str] = field(default_factory=dict)
    """The other steps, each with the reason."""

    @property
    def is_unanswered(self) -> bool:
        """Whether it did not pass only because something could not be checked."""
        return not self.passed and all(violation.unanswered for violation in self.violations)
