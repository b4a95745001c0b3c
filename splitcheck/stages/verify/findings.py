"""What a comparison found."""

from dataclasses import dataclass, field

from torch.fx import Node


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
    notes: list[str] = field(default_factory=list)
