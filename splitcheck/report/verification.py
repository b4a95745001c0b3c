"""Whether the compiled model computes what the original does."""

import math
from dataclasses import dataclass
from typing import Literal

from splitcheck.report.checks import VALUES, Check, Status
from splitcheck.report.engines import Complaint, WayOut
from splitcheck.report.partition import Source

SIMULATION = "This is a simulation on the CPU. It does not see TensorRT's kernels, fusion, TF32 or its own bugs."
Verdict = Literal["agrees", "differs", "unchecked"]
STATUS_OF: dict[Verdict, Status] = {"agrees": Status.PASSED, "unchecked": Status.UNCHECKED, "differs": Status.FAILED}
VERDICT_OF = {status: verdict for verdict, status in STATUS_OF.items()}


@dataclass(frozen=True)
class Output:
    """An output of the compiled model, against the original's. A half-precision original is widened to float32."""

    name: str
    dtype: str
    relative_error: float | None
    """Of the real run: in the L2 norm, or for indices the share that differs. None where no number can say it."""
    non_finite: int
    """How many values are NaN or infinite where the original's are not."""
    original_dtype: str | None = None
    """Set where compiling changes the type."""
    case: str | None = None
    """The one in which it was worst."""
    piece: str | None = None
    """Where pieces were joined or masked into the output: the one that has this error, if it is not the whole."""
    error_without_ties: float | None = None
    """Where near ties explain the error: that of a second run, which was given the original's choices."""
    absolute_error: float | None = None
    """The largest difference in one value."""
    file_error: float | None = None
    """Where the reference is another model: the relative error of the file itself, in PyTorch."""
    excuse: str | None = None
    """Where it is past its limit and passes: why, with the figure that is within the limit."""


@dataclass(frozen=True)
class CaseVerdict:
    name: str
    verdict: Verdict


@dataclass(frozen=True)
class Quantiser:
    module: str
    error_alone: float | None
    error_without: float | None
    """Without this one, and those that are named before it."""
    type_this: str


@dataclass(frozen=True)
class Verification:
    """Whether the compiled model computes what the original does. The first operator that does not is named."""

    verdict: Verdict
    stage: Literal["lowering", "engine", "outputs", "file"] | None = None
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
    """The outputs and written buffers, each in the case where it is worst. Empty where nothing was run."""
    cases: tuple[CaseVerdict, ...] = ()
    sizes: tuple[str, ...] = ()
    """For each dynamic dimension, in words: how much of its range the cases that passed cover."""
    reference: str | None = None
    """What the outputs were compared with, where that is not the file itself."""
    absolute_limits: tuple[str, ...] = ()
    """For each output that differs only in small values: a --max-absolute-error, as NAME=X, that would cover them."""
    costly_quantisers: tuple[Quantiser, ...] = ()
    is_cost_unchecked: bool = False
    """The file is quantised, keeps no float weights, and was compared with itself."""

    @property
    def excuse(self) -> str | None:
        """Where it agrees with an output past its limit: the largest such error, and its excuse."""
        excused = [output for output in self.outputs if output.excuse]
        if self.verdict != "agrees" or not excused:
            return None
        worst = max(excused, key=lambda output: math.inf if output.relative_error is None else output.relative_error)
        if worst.relative_error is None:
            return f"{worst.name} has another shape or other NaN, and an error of {worst.excuse}"
        return f"{worst.name} has an error of {worst.relative_error:.2g} ({worst.excuse})"

    @property
    def headline(self) -> str:
        if self.excuse:
            return f"agrees, though {self.excuse}"
        return self.verdict

    @property
    def check(self) -> Check:
        return Check(VALUES, "verify", STATUS_OF[self.verdict], self._summary(), self.source, was_asked_for=True)

    def _summary(self) -> str:
        if self.verdict == "agrees":
            though = f", though {self.excuse}" if self.excuse else ""
            return f"the simulation agrees with {self.reference or 'the original'}{though}"
        if self.verdict == "unchecked":
            if self.op:
                return f"{self.op}: {self.message}"
            return self.message
        if self.stage == "file":
            return f"the file itself differs from {self.reference}, before it is compiled: {self.message}"
        if self.stage == "outputs":
            place = f"{self.op} in {self.module}" if self.module else self.op
            return f"the outputs differ because of {place}: {self.message}"
        where = "after lowering" if self.stage == "lowering" else "in a simulated engine"
        summary = f"{self.op} differs {where}: {self.message}"
        if self.actual:
            summary += f", such as {', '.join(self.actual)} in place of {', '.join(self.expected)}"
        return summary
