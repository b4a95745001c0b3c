"""What the gate made of a model."""

from dataclasses import dataclass, field

from splitcheck.report.partition import Source

NOT_ASKED = "not asked for"
UNVERIFIED, UNBUILT, UNSHIPPED = "verify-unchecked", "build-unchecked", "ship-unchecked"
"""The rules of violations that stand for no answer, and not for a failure."""


@dataclass(frozen=True)
class Violation:
    rule: str
    message: str
    policy: str | None = None
    source: Source | None = None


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
    """The steps that ran in full, out of partition, conversion, values and build."""
    unchecked: dict[str, str] = field(default_factory=dict)
    """The other steps, each with the reason."""

    @property
    def is_unanswered(self) -> bool:
        """Whether it did not pass only because something could not be checked."""
        return not self.passed and {found.rule for found in self.violations} <= {UNVERIFIED, UNBUILT, UNSHIPPED}
