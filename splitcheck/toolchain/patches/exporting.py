"""What `splitcheck.export` changes in torch's export."""

import os
import sysconfig
from collections.abc import Iterable
from contextlib import AbstractContextManager
from traceback import FrameSummary, StackSummary
from unittest import mock

import torch
from torch.fx.proxy import TracerBase

from splitcheck.graph.nodes import INSTALLED
from splitcheck.toolchain.install.hooks import original
from splitcheck.toolchain.patches.scoped import replaced

_TORCH = os.path.dirname(torch.__file__) + os.sep  # noqa: PTH120
_PYTHON = (sysconfig.get_path("stdlib") + os.sep, "<frozen ", "<eval_with_key>")


def helpers_recorded(exporter_file: str) -> AbstractContextManager[None]:
    """torch keeps only the frames of `forward` methods. This adds the others below `exporter_file`, which calls it."""
    torchs_choice = original(TracerBase, "_filter_traceback_frames")

    def chosen(tracer: TracerBase, stack: StackSummary) -> StackSummary:
        kept = torchs_choice(tracer, stack)
        starts = [index for index, frame in enumerate(stack) if frame.filename == exporter_file]
        inner = stack[starts[-1] + 1 :] if starts else []
        wanted = {id(frame) for frame in (*kept, *of_the_model(inner))}
        return StackSummary.from_list([frame for frame in stack if id(frame) in wanted])

    return replaced(TracerBase, "_filter_traceback_frames", chosen)


def partial_graph_unprinted() -> AbstractContextManager[object]:
    """Before it raises for a value that depends on the data, torch prints twice all that it has traced."""
    return mock.patch("torch.export._trace.print", create=True)


def of_the_model(frames: Iterable[FrameSummary]) -> list[FrameSummary]:
    """Those that are neither torch's nor Python's own."""
    return [frame for frame in frames if not frame.filename.startswith(_TORCH) and not _is_pythons(frame.filename)]


def _is_pythons(file: str) -> bool:
    return file.startswith(_PYTHON) and not INSTALLED.match(file)  # site-packages may lie in the standard library
