"""Refusing at once a sample that this machine cannot run."""

import contextlib
from pathlib import Path
from typing import Any

import psutil
from torch.export import ExportedProgram

from splitcheck.errors import SplitcheckError
from splitcheck.graph.cost import Cost
from splitcheck.graph.dimensions import symbols_of
from splitcheck.report import human_text


def require_memory(program: ExportedProgram, inputs: list[Any]) -> None:
    needed = 2 * Cost(symbols_of(inputs, program)).peak_bytes(program.graph_module)  # two runs go side by side
    if needed > (free := _free_memory()):
        raise SplitcheckError(
            f"Verifying needs about {human_text.size(needed)} of memory, and {human_text.size(free)} is free. Use a "
            "smaller batch or frame, with --size or --inputs for a dynamic dimension, or else in a smaller export."
        )


def _free_memory() -> int:
    free: int = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):  # a container's limit, which psutil does not see
        return min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free
