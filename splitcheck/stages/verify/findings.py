"""What a comparison found."""

from dataclasses import dataclass, field

from torch.fx import Node

from splitcheck.report import Status


@dataclass(frozen=True)
class Mismatch:
    message: str
    max_error: float | None = None
    expected: tuple[str, ...] = ()
    actual: tuple[str, ...] = ()


@dataclass
class Findings:
    differing: dict[Node, Mismatch] = field(default_factory=dict)
    """In running order."""
    unchecked: dict[Node, str] = field(default_factory=dict)
    max_error: float = 0.0
    """The largest difference among the values that agree."""
    overflowing_sums: list[Node] = field(default_factory=list)
    """Matrix products whose terms of one sign add up to more than float16 holds."""

    @property
    def status(self) -> Status:
        if self.differing:
            return Status.FAILED
        if self.unchecked:
            return Status.UNCHECKED
        return Status.PASSED

    def add(self, other: "Findings") -> None:
        for node, mismatch in other.differing.items():  # the first is that of the case which the report names
            self.differing.setdefault(node, mismatch)
        self.unchecked |= other.unchecked
        self.max_error = max(self.max_error, other.max_error)
        self.overflowing_sums += other.overflowing_sums
