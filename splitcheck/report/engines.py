"""Whether the engines convert, build and ship."""

from dataclasses import dataclass, replace
from typing import Literal

from splitcheck.report.checks import BUILD, CONVERSION, SHIPPING, Check, Status
from splitcheck.report.partition import Source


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
    speed_cost: str = ""


@dataclass(frozen=True)
class Conversion:
    checked_by: str | None
    """The bindings that the networks were defined with. None where there are none, and nothing was checked."""
    failures: tuple[Complaint, ...] = ()
    unchecked: tuple[Complaint, ...] = ()
    ways_out: tuple[WayOut, ...] = ()
    why_not: str | None = None
    """Why nothing was checked, where that is so."""

    @property
    def check(self) -> Check:
        check = Check(CONVERSION, "conversion", Status.UNCHECKED)
        if self.checked_by is None:
            return replace(check, message=self.why_not or "there were no bindings")
        if self.unchecked:
            first = self.unchecked[0]
            return replace(check, message=f"{first.op}: {first.message}", source=first.source)
        return replace(check, status=Status.PASSED)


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

    def check(self, number: int) -> Check:
        """`number` counts the engines from 1."""
        check = Check(BUILD, "build", Status.PASSED, source=self.source, was_asked_for=True)
        if self.unchecked:
            return replace(check, status=Status.UNCHECKED, message=f"engine {number}: {self.error}")
        if not self.ok:
            node = f", at node {self.node}" if self.node else ""
            return replace(check, status=Status.FAILED, message=f"engine {number} does not build{node}: {self.error}")
        return check


@dataclass(frozen=True)
class Binding:
    """A tensor that the caller of a bare engine passes or gets."""

    name: str
    direction: Literal["input", "output"]
    dtype: str
    shape: tuple[int, ...]
    """With -1 for a dynamic dimension."""
    min_shape: tuple[int, ...] | None = None
    max_shape: tuple[int, ...] | None = None
    """For an input with a dynamic dimension: the range that the engine is built for."""


@dataclass(frozen=True)
class Shipping:
    """Whether one way of shipping the compiled model works. No engine was built or run for it."""

    route: str
    verdict: Literal["works", "fails", "unchecked"]
    message: str
    ways_out: tuple[WayOut, ...] = ()
    bindings: tuple[Binding, ...] = ()

    @property
    def check(self) -> Check:
        name = f"{SHIPPING} as {self.route}"
        status = {"works": Status.PASSED, "unchecked": Status.UNCHECKED, "fails": Status.FAILED}[self.verdict]
        if status == Status.FAILED:
            message = f"{name} fails: {self.message}"
        else:
            message = self.message
        return Check(name, "ship", status, message, was_asked_for=True)
