"""How a job is carried out. Nothing here changes its answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from torch.export import ExportedProgram

    from splitcheck.core.jobs import Job

IN_MEMORY = "<exported program>"
"""The path of a job whose model is no file of the user's."""


class EngineId(NamedTuple):
    policy: str
    number: int


@dataclass(frozen=True)
class Attempt:
    source: "Path | ExportedProgram | None" = None
    """The model, where the job's path is only a name for it."""
    output: Path | None = None
    """Where the job's product goes: the fixed program, or the corrected ONNX file."""
    verbose: bool = False
    crashed: Mapping[EngineId, str] = field(default_factory=dict)
    """Engines whose build killed an earlier worker, and how. They are reported, and not tried again."""
    left_behind: frozenset[str] | None = None
    """In a new process that answers for the Python API: the operators whose converter did not reach it."""


def written_folders(job: "Job", attempt: Attempt) -> list[Path]:
    """Where the job puts files."""
    folders = [attempt.output.resolve().parent] if attempt.output else []
    if job.save_outputs:
        return [*folders, Path(job.save_outputs)]
    return folders


class Progress(Protocol):
    def __call__(self, stage: str, building: EngineId | None = None) -> None:
        """Reports the step in hand. While an engine is `building`, a crash is its failure and not the model's."""


def no_progress(stage: str, building: EngineId | None = None) -> None:
    pass
