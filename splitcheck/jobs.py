"""What to do with one model, as plain data that can be sent to a worker process."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from splitcheck.policies import NAMED, Policy

AdviceDepth = Literal["none", "quick", "deep"]
Range = tuple[int, int, int]
"""The least, the usual and the largest size of a dynamic dimension."""


class Progress(Protocol):
    def __call__(self, stage: str, *, building: bool = False) -> None:
        """`building` marks a stage in which a crash is the engine's failure, not the model's."""


def no_progress(stage: str, *, building: bool = False) -> None:
    pass


@dataclass(frozen=True)
class InputOptions:
    """Where the values come from, for the commands that run the model."""

    file: Path | None = None
    sizes: Mapping[str, int] = field(default_factory=dict)
    seed: int = 0


@dataclass(frozen=True)
class BuildOptions:
    compute_capability: str | None = None
    crashed: Mapping[str, str] = field(default_factory=dict)
    """Stages that killed an earlier worker, and how. They are reported, and not tried again."""


@dataclass(frozen=True)
class TimeOptions:
    rounds: int = 30
    warmup: int = 10
    cuda_graphs: bool = False


@dataclass(frozen=True)
class DriftOptions:
    images: tuple[Path, ...] = ()
    model_outputs: bool = False
    onnx: Path | None = None
    corrected_onnx: Path | None = None


@dataclass(frozen=True)
class Job:
    path: str
    policies: tuple[Policy, ...] = tuple(NAMED.values())
    settings: Mapping[str, Any] = field(default_factory=dict)
    imports: tuple[str, ...] = ()
    ranges: Mapping[str, Range] = field(default_factory=dict)
    gate_ops: tuple[str, ...] = ()
    """Operators that the gate denies. A misspelt one would deny nothing, so each is looked up."""
    allow_pickle: bool = False
    verbose: bool = False
    advice: AdviceDepth = "quick"
    inputs: InputOptions = field(default_factory=InputOptions)
    build: BuildOptions | None = None
    time: TimeOptions | None = None
    drift: DriftOptions | None = None
    fix_output: Path | None = None

    @property
    def writes(self) -> list[tuple[Path, str]]:
        """The models that the job writes, each with the suffix of its format."""
        outputs = ((self.fix_output, ".pt2"), (self.drift.corrected_onnx if self.drift else None, ".onnx"))
        return [(path, suffix) for path, suffix in outputs if path]
