"""What a run showed about single operators."""

from dataclasses import dataclass, field

from torch.fx import Node

from splitcheck.report import Status


@dataclass(frozen=True)
class Mismatch:
    message: str
    max_error: float | None = None
    expected: tuple[str, ...] = ()
    actual: tuple[str, ...] = ()
    is_fatal: bool = False
    """The operator raises or gives another shape, so the compiled model has no values from there on."""


@dataclass
class Findings:
    differing: dict[Node, Mismatch] = field(default_factory=dict)
    """In running order."""
    unchecked: dict[Node, str] = field(default_factory=dict)
    max_error: float = 0.0
    """The largest difference among the values that agree."""

    @property
    def status(self) -> Status:
        if self.differing:
            return Status.FAILED
        if self.unchecked:
            return Status.UNCHECKED
        return Status.PASSED

    def add(self, other: "Findings") -> None:
        for node, mismatch in other.differing.items():
            self.differing.setdefault(node, mismatch)
        self.unchecked |= other.unchecked
        self.max_error = max(self.max_error, other.max_error)
