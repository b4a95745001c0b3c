"""Whether the engines convert, build and compute the same."""

from dataclasses import dataclass
from typing import Literal

from splitcheck.report.partition import Source

SIMULATION = "This is a simulation on the CPU. It does not see TensorRT's kernels, fusion, TF32 or its own bugs."


@dataclass(frozen=True)
class Complaint:
    """What is wrong with one node, or why it is unchecked."""

    node: str
    op: str
    message: str
    source: Source | None = None


@dataclass(frozen=True)
class WayOut:
    """Compile settings with which everything was converted or verified again, and the partition that it gives."""

    type_this: str
    cost: str
    engines: int
    torch_segments: int
    release: str | None = None
    """The newer Torch-TensorRT that gave this answer, where the way out is an upgrade."""


@dataclass(frozen=True)
class Conversion:
    checked_by: str | None
    """The bindings that the networks were defined with. None where there are none, and nothing was checked."""
    failures: tuple[Complaint, ...] = ()
    unchecked: tuple[Complaint, ...] = ()
    ways_out: tuple[WayOut, ...] = ()
    why_not: str | None = None
    """Why nothing was checked, where that is so."""


@dataclass(frozen=True)
class Output:
    """An output of the compiled model, against the original's. A half-precision original is widened to float32."""

    name: str
    dtype: str
    relative_error: float | None
    """In the L2 norm. For indices and truth values, the share that differs. None where no number can say it."""
    non_finite: int
    """How many values are NaN or infinite where the original's are not."""
    original_dtype: str | None = None
    """Set where compiling changes the type."""


@dataclass(frozen=True)
class Verification:
    """Whether the compiled model computes what the original does. The first operator that does not is named."""

    verdict: Literal["agrees", "differs", "unchecked"]
    stage: Literal["lowering", "engine", "outputs"] | None = None
    op: str | None = None
    source: Source | None = None
    max_error: float | None = None
    """At that operator, or for `agrees` the largest at any. None where no number can say it."""
    message: str = ""
    expected: tuple[str, ...] = ()
    actual: tuple[str, ...] = ()
    """A few values that differ, from the original and from the compiled model. As text, since JSON has no NaN."""
    unchecked: tuple[Complaint, ...] = ()
    ways_out: tuple[WayOut, ...] = ()
    notes: tuple[str, ...] = ()
    method: str = SIMULATION
    module: str = ""
    """The path of the innermost module around that operator, as `autocast_excluded_nodes` matches it."""
    outputs: tuple[Output, ...] = ()
    """The outputs and written buffers, each in the run where it is worst. Empty where nothing was run."""


@dataclass(frozen=True)
class Build:
    ok: bool
    bytes: int | None = None
    error: str | None = None
    builder: str = ""
    seconds: float = 0.0
    reused: bool = False
    """An identical engine was built earlier in the run, and these are its figures."""
    node: str | None = None
    source: Source | None = None
    rtx_only: bool = False
    """Only TensorRT-RTX's rules refuse the node. Standard TensorRT's accept it."""
    unchecked: bool = False
    """It did not build for a reason that says nothing about the user's TensorRT."""


@dataclass(frozen=True)
class Binding:
    """A tensor that the caller of a bare engine passes or gets."""

    name: str
    direction: Literal["input", "output"]
    dtype: str
    shape: tuple[int, ...]
    """With -1 for a dynamic dimension."""


@dataclass(frozen=True)
class Shipping:
    """Whether one way of shipping the compiled model works. No engine was built or run for it."""

    route: str
    verdict: Literal["works", "fails", "unchecked"]
    message: str
    ways_out: tuple[WayOut, ...] = ()
    bindings: tuple[Binding, ...] = ()
