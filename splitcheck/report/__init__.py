"""What splitcheck found, as frozen plain data. The JSON report is these classes, key for key.

A field added later needs a default, so that stored reports keep loading.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from splitcheck.core.reasons import CASUALTY

SCHEMA_VERSION = 1
FLOAT64_WEIGHTS, FLOAT32_WEIGHTS = "tensorrt-float64-weights", "tensorrt-float32-weights"
CPU_KERNEL, CPU_UINT8_KERNEL = "pytorch-cpu", "pytorch-cpu-uint8"
"""Keys of `Resize.against`."""
SIMULATION = "This is a simulation on the CPU. It does not see TensorRT's kernels, fusion, TF32 or its own bugs."
NOT_ASKED = "not asked for"
UNVERIFIED, UNBUILT = "verify-unchecked", "build-unchecked"
"""The rules of violations that stand for no answer, and not for a failure."""


@dataclass(frozen=True)
class Source:
    file: str
    line: int
    text: str = ""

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
        return tuple(reason for reason in self.reasons if reason.code != CASUALTY)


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
class Difference:
    """How the outputs of two runs differ."""

    identical: bool
    max_error: float | None
    """None where no number can say it: shapes differ, or only one side is NaN or infinite."""
    uint8_flips: float | None = None
    """The share of uint8 values that changed. None where no output is uint8."""


@dataclass(frozen=True)
class Speedup:
    over: str
    ratio: float
    low: float
    high: float
    verdict: Literal["faster", "slower", "no clear difference"]


@dataclass(frozen=True)
class Timing:
    device: str
    median_ms: float
    p10_ms: float
    p90_ms: float
    peak_bytes: int | None = None
    activation_bytes: int | None = None
    cuda_graphs: bool = False
    speedups: tuple[Speedup, ...] = ()
    against_eager: Difference | None = None
    tensorrt: str | None = None
    runtime: Literal["C++", "Python"] | None = None
    """Which of Torch-TensorRT's runtimes ran the engines. Like the version above, it is None for eager PyTorch."""


@dataclass(frozen=True)
class Complaint:
    """About one node."""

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
class Verification:
    """Whether the compiled model computes what the original does. The first operator that does not is named."""

    verdict: Literal["agrees", "differs", "unchecked"]
    stage: Literal["lowering", "engine"] | None = None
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

    @property
    def rests_on_emulation(self) -> bool:
        return self.emulated and not self.as_today

    @property
    def converts(self) -> bool:
        """Whether the conversion of every engine was checked, and passed."""
        found = self.conversion
        return bool(found and found.checked_by and not found.failures and not found.unchecked)

    @property
    def counts(self) -> Counts:
        return Counts(self.engines, self.torch_segments)


@dataclass(frozen=True)
class Step:
    action: str
    type_this: str
    cost: str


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


@dataclass(frozen=True)
class Spread:
    max: float
    mean: float
    uint8_flips: float


@dataclass(frozen=True)
class Comparison:
    """A resize done another way, against its reference."""

    max: float
    mean: float
    uint8_flips: float
    interior: Spread | None = None
    edge: Spread | None = None
    causes: tuple[str, ...] = ()
    match: tuple[str, ...] = ()
    """Calls that make the two sides agree."""
    heat: tuple[str, ...] = ()
    """A coarse map of the difference: rows of digits, where 9 is `max`."""
    model_outputs: Difference | None = None
    by_construction: bool = False
    """Both sides are the same computation, so the zeros here are no measurement."""


@dataclass(frozen=True)
class Resize:
    node: str
    op: str
    input: Tensor
    output: Tensor
    mode: str
    antialias: bool
    align_corners: bool
    cubic_coefficient: float | None
    edges: str
    taps: tuple[int, int]
    against: dict[str, Comparison]
    source: Source | None = None
    reference: Literal["simulated-cuda", "pytorch-cpu"] = "pytorch-cpu"
    """The kernel that the comparisons are with."""


@dataclass(frozen=True)
class OnnxCheck:
    file: str
    mismatches: tuple[Caution, ...]
    unpaired: tuple[str, ...]
    corrected: str | None = None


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
        return not self.passed and all(violation.rule in (UNVERIFIED, UNBUILT) for violation in self.violations)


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
        """Short, and enough to tell two toolchains of one run apart."""
        target = "" if self.target == "standard" else f" {self.target}"
        return self.torch_tensorrt + target + (f" TensorRT {self.tensorrt_version}" if self.tensorrt_version else "")

    def __str__(self) -> str:
        origin = " (a fetched copy, not an installed one)" if self.origin == "fetched" else ""
        why = f", because {self.why}" if self.why else ""
        untested = ". This release is untested with splitcheck" if self.untested else ""
        return f"torch {self.torch}, Torch-TensorRT {self.name}{origin}{why}{untested}"


@dataclass(frozen=True)
class ModelReport:
    path: str
    error: str | None = None
    results: tuple[Result, ...] = ()
    gate: Gate = Gate()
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
            return 2 if all(model.wrong_usage for model in unaudited) else 3
        if all(model.gate.passed for model in self.models):
            return 0
        return 3 if all(model.gate.passed or model.gate.is_unanswered for model in self.models) else 1
