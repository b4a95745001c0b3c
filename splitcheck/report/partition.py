"""What the partitioner made of a model."""

from dataclasses import dataclass, field
from typing import Literal

from splitcheck.core.reasons import SMALL_BLOCK


@dataclass(frozen=True)
class Source:
    file: str
    line: int
    text: str = ""
    helpers: tuple[str, ...] = field(default=(), compare=False)
    """What the line calls, where export has not recorded their lines. The step may be inside one of them."""
    only_calls: bool = field(default=False, compare=False)
    """The line does nothing else, so the step is inside one."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    shape: tuple[int | str, ...]
    bytes: int | None = None
    """At the size that the model was exported with. None where the size depends on the data."""

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Reason:
    code: str
    message: str
    remedy: str | None = None
    """Where the usual remedy for the code does not fit."""


@dataclass(frozen=True)
class Fallback:
    """An operator that runs in PyTorch."""

    node: str
    op: str
    reasons: tuple[Reason, ...]
    source: Source | None = None
    module: str = ""
    inputs: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    cured_by: tuple[str, ...] = ()
    """The policies under which TensorRT supports this node."""
    written_as: str | None = None
    """The operator in the file that lowering made this one of."""
    inside: "tuple[Fallback, ...]" = ()
    """The operators that it runs, at any depth: those of its branches, or the custom one that it wraps."""
    fixed_by: str | None = None
    """The `splitcheck fix` command that the audit has seen cure this node, without its paths."""
    library_source: Source | None = None
    """The innermost line of a library that `source` calls."""
    module_class: str = ""
    only_forward: bool = False
    """Export recorded no line but those of `forward` methods."""
    cut: int | None = None
    """Fallbacks that feed one another in a PyTorch segment have the same number, and share the next two values."""
    crossing_bytes: int | None = None
    """What goes to them, from them and past them. None where a size depends on the data."""
    at_edge: bool = False
    """Their segment is the model's first or last."""
    known: bool | None = None
    """Whether the baseline, or the old side of a diff, has this cause. None where there is neither."""

    @property
    def causes(self) -> tuple[Reason, ...]:
        return tuple(reason for reason in self.reasons if reason.code != SMALL_BLOCK)

    @property
    def own_op(self) -> str:
        """The operator as the user's file has it."""
        return self.written_as or self.op


@dataclass(frozen=True)
class Segment:
    runs_in: Literal["tensorrt", "pytorch"]
    ops: int
    receives: tuple[Tensor, ...] = ()
    """The tensors that cross a cut to reach this segment."""


@dataclass(frozen=True)
class Counts:
    engines: int
    torch_segments: int

    @property
    def cuts(self) -> int:
        return max(self.engines + self.torch_segments - 1, 0)


@dataclass(frozen=True)
class Caution:
    """Something to know about a node that is not a fallback."""

    code: str
    message: str
    node: str
    source: Source | None = None
    raises: Literal["compile", "call"] | None = None
    """What is known to raise, or to lose a write, on a GPU host. It then fails a gate."""


@dataclass(frozen=True)
class Change:
    """A cause of a cut that only one side has, or that is at another place in the model."""

    kind: Literal["added", "removed", "moved"]
    op: str
    codes: tuple[str, ...]
    source: Source | None = None
    old_source: Source | None = None
    crossing_bytes: int | None = None
    old_crossing_bytes: int | None = None


@dataclass(frozen=True)
class Diff:
    old_path: str
    before: Counts
    old_crossing_bytes: int | None
    changes: tuple[Change, ...]


@dataclass(frozen=True)
class Step:
    action: str
    type_this: str
    cost: str
    speed_cost: str = ""
    """Why it can be slower, in words."""


@dataclass(frozen=True)
class Advice:
    """Steps to take together, and the partition that they were measured to give."""

    steps: tuple[Step, ...]
    policy: str
    """The policy that the steps start from."""
    engines: int
    torch_segments: int
    cuts_removed: int
    ops_gained: int
    bytes_saved: int | None = None
    """How many fewer bytes cross the cuts. None where a size depends on the data."""
