"""What `fix` did."""

from dataclasses import dataclass, field

from splitcheck.report.measures import (
    Difference,
)
from splitcheck.report.partition import (
    Counts,
    Source,
)


@dataclass(frozen=True)
class Rewrite:
    node: str
    op: str
    applied: bool
    detail: str
    source: Source | None = None
    max_error: float | None = None
    rule: str | None = None
    """The rule that was applied, or that left the node. None where no rule is about it."""
    trouble: str | None = None
    """For a node that was left: the codes of its reasons, or how it fails."""
    checked: tuple[str, ...] = ()
    unchecked: dict[str, str] = field(default_factory=dict)
    """For an applied rewrite: the checks that it passed, and those that could not run, each with the reason."""


@dataclass(frozen=True)
class Fix:
    output: str
    before: Counts
    after: Counts
    rewrites: tuple[Rewrite, ...]
    outputs: Difference | None = None
    notes: tuple[str, ...] = ()
    """What the check rests on, and what it could not try."""
