"""A result, a model's report, and the whole report."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from splitcheck.report.checks import BUILD, CONVERSION, Check, Status, caution_check, compile_check
from splitcheck.report.engines import Build, Complaint, Conversion, Shipping, WayOut
from splitcheck.report.estimates import Estimate
from splitcheck.report.fixes import Fix
from splitcheck.report.inputs import Input
from splitcheck.report.measures import OnnxCheck, Resize, Timing
from splitcheck.report.partition import Advice, Caution, Counts, Diff, Fallback, Segment, Source
from splitcheck.report.verdict import Gate
from splitcheck.report.verification import Verification

SCHEMA_VERSION = 1
_NO_ENGINE = "there is no engine"


@dataclass(frozen=True)
class Result:
    """One model under one policy."""

    policy: str
    emulated: bool
    engines: int
    torch_segments: int
    segments: tuple[Segment, ...]
    fallbacks: tuple[Fallback, ...]
    engine_share: float = 0.0
    crossing_bytes: int | None = 0
    """None where the size of a tensor that crosses depends on the data."""
    today: Counts | None = None
    """For an emulated result, what the unpatched toolchain makes of the model."""
    compile_error: str | None = None
    """Why `compile()` raises on this partition, where it does."""
    cautions: tuple[Caution, ...] = ()
    builds: tuple[Build, ...] | None = None
    timing: Timing | None = None
    compile_error_source: Source | None = None
    conversion: Conversion | None = None
    """None where there is no engine, or `compile()` raises before it converts."""
    verification: Verification | None = None
    as_today: bool = False
    """The result is emulated, and the unpatched toolchain gives the very same partition."""
    diff: Diff | None = None
    shipping: tuple[Shipping, ...] = ()
    """One for each route that was asked for, under the policies that the gate covers."""
    estimate: Estimate | None = None
    old_estimate: Estimate | None = None
    """That of the old side of a diff."""
    half_share: float | None = None
    """The share of the arithmetic in 16 bits or fewer. None where TensorRT picks the types."""

    @property
    def causes(self) -> list[Fallback]:
        """The fallbacks that have a reason of their own, and not only the size of their block."""
        return [fallback for fallback in self.fallbacks if fallback.causes]

    @property
    def rests_on_emulation(self) -> bool:
        return self.emulated and not self.as_today

    @property
    def checks(self) -> list[Check]:
        """One for each step that ran, and for each engine that was built."""
        checks = [compile_check(self.compile_error, self.compile_error_source), self._conversion_check()]
        checks += [caution_check(caution) for caution in self.cautions if caution.raises]
        if self.verification:
            checks.append(self.verification.check)
        if self.builds == ():
            checks.append(Check(BUILD, "build", Status.UNCHECKED, _NO_ENGINE))
        checks += [build.check(number) for number, build in enumerate(self.builds or (), 1)]
        return checks + [route.check for route in self.shipping]

    @property
    def converts(self) -> bool:
        return self._conversion_check().status == Status.PASSED

    def _conversion_check(self) -> Check:
        if self.conversion is None:
            why = "compile() raises before it" if self.compile_error else _NO_ENGINE
            return Check(CONVERSION, "conversion", Status.UNCHECKED, why)
        if self.conversion.failures:
            return replace(compile_check(self.compile_error, self.compile_error_source), name=CONVERSION)
        return self.conversion.check

    @property
    def counts(self) -> Counts:
        return Counts(self.engines, self.torch_segments)


@dataclass(frozen=True)
class Toolchain:
    torch: str
    torch_tensorrt: str
    origin: Literal["installed", "fetched"] = "installed"
    target: str = "standard"
    tensorrt_version: str | None = None
    """Where one was named in place of the release's own."""
    why: str = ""
    """Why this release, where none was named."""
    named: bool = False
    """The user named the release, the target or the TensorRT version."""
    untested: bool = False
    """splitcheck has not been tested with this release."""

    @property
    def name(self) -> str:
        """A short name, enough to tell two toolchains of one run apart."""
        name = self.torch_tensorrt
        if self.target != "standard":
            name += f" {self.target}"
        if self.tensorrt_version:
            name += f" TensorRT {self.tensorrt_version}"
        return name

    @property
    def in_brief(self) -> str:
        """The description, without the reason for this release where that is one of the two usual ones."""
        is_usual = self.why.startswith(("it is installed", "none is installed"))
        return str(replace(self, why="") if is_usual else self)

    def __str__(self) -> str:
        text = f"torch {self.torch}, Torch-TensorRT {self.name}"
        if self.origin == "fetched":
            text += " (a fetched copy, not an installed one)"
        if self.why:
            text += f", because {self.why}"
        if self.untested:
            text += ". This release is untested with splitcheck"
        return text


@dataclass(frozen=True)
class ModelReport:
    path: str
    error: str | None = None
    results: tuple[Result, ...] = ()
    gate: Gate = field(default_factory=Gate)
    settings: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    advice: tuple[Advice, ...] = ()
    eager: Timing | None = None
    resizes: tuple[Resize, ...] | None = None
    onnx: OnnxCheck | None = None
    fix: Fix | None = None
    exported_on: str | None = None
    """The device in the file, such as "cpu" or "cuda:0"."""
    wrong_usage: bool = False
    """The error is in what was asked for this model, not in the model."""
    toolchain: Toolchain | None = None
    """What gave this answer."""
    compile_raises: bool = False
    """The error is one that `compile()` gives too, before there is a partition."""
    unreliable: str | None = None
    """Why a GPU host may well get another partition."""
    upgrade_from: str | None = None
    """The user's own release, which lacks these policies, so that a newer one answered."""
    narrowed: tuple[Complaint, ...] = ()
    """The operators whose lowering fixes a dynamic dimension of an input, or takes sizes out of its range."""
    inputs: tuple[Input, ...] | None = None
    """With the ranges that the engines are built for. None in a report from before they were recorded."""
    precision: str | None = None
    """The coarsest floating-point type that the compiled model computes in."""
    device: str | None = None
    """It is "cuda" where this is the answer for a CPU export that has been moved to the GPU."""
    ways_out: tuple[WayOut, ...] = ()
    """Of troubles that no one result has: a narrowed dimension, or a weight that is left on the CPU."""
    asked: dict[str, Any] | None = None
    """The options and limits that the checks ran with, where they are not the defaults. None in an older report."""
    remedies_cut_short: bool = False
    """The search for ways out and advice did not finish. A note says why."""

    def cut_short(self, why: str) -> "ModelReport":
        note = f"The search for ways out and advice stopped early, which changes no result. {why}"
        return replace(self, remedies_cut_short=True, notes=tuple(dict.fromkeys((*self.notes, note))))

    def checks_of(self, subject: Result | Fix) -> list[Check]:
        """The checks of one result, or of the recipe, with those of the whole model that bear on it."""
        checks = subject.checks
        if isinstance(subject, Result):
            for node in self.narrowed:
                message = f"{node.op}: {node.message}"
                checks.append(Check(node.message, "dimension", Status.FAILED, message, node.source))
        if self.unreliable:
            checks.append(Check("reliability", "unreliable", Status.FAILED, self.unreliable))
        return checks


@dataclass(frozen=True)
class Shard:
    index: int
    count: int
    fleet: str
    """A digest of the whole model list, so that shards of different fleets are not merged."""
    asked: str | None = None
    """A digest of the gates and settings of the whole list."""
    paths: tuple[str, ...] | None = None
    """The models that this shard was given."""


@dataclass(frozen=True, kw_only=True)
class Report:
    schema_version: int = SCHEMA_VERSION
    toolchain: Toolchain
    models: tuple[ModelReport, ...]
    shard: Shard | None = None

    @property
    def exit_code(self) -> int:
        if unaudited := [model for model in self.models if model.error is not None]:
            if all(model.wrong_usage for model in unaudited):
                return 2
            return 3
        if all(model.gate.passed for model in self.models):
            return 0
        if all(model.gate.passed or model.gate.is_unanswered for model in self.models):
            return 3
        return 1
