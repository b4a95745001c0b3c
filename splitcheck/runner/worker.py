"""The inside of a worker process: import once, then run jobs until told to stop."""

import atexit
import gc
import multiprocessing
import os
import signal
import threading
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

from splitcheck.core import files
from splitcheck.core.attempts import EngineId, written_folders
from splitcheck.core.location import Location
from splitcheck.errors import SplitcheckError
from splitcheck.report import ModelReport
from splitcheck.toolchain.patches.importing import load
from splitcheck.toolchain.quiet import collector_paused, quiet

if TYPE_CHECKING:
    from splitcheck.toolchain.install.registered import Registered


@dataclass(frozen=True)
class Kept:
    """An answer that lacks only remedies. It stands if the worker gets no further."""

    answer: ModelReport


def preload(toolchain: Location | None, verbose: bool) -> None:
    """Import all that a job needs. The imports are exempted from garbage collection."""
    with collector_paused(), quiet(verbose):
        if toolchain:
            load(toolchain)
        else:  # what every release imports
            import torch._dynamo
            import torch._inductor.constant_folding  # noqa: F401
        from splitcheck.stages import pipeline  # noqa: F401

        gc.freeze()
    atexit.register(gc.unfreeze)  # or Triton's bindings would report what is frozen as leaked


def serve(
    connection: Connection, toolchain: Location, verbose: bool, threads: int | None, registered: "Registered | None"
) -> None:
    """Sends (stage, building) and `Kept` while it works, then a ModelReport, or an error that ends the whole run."""

    def progress(stage: str, building: EngineId | None = None) -> None:
        connection.send((stage, building))

    def keep(answer: ModelReport) -> None:
        connection.send(Kept(answer))

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets Ctrl-C, and stops its workers
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # the parent tidies up after a worker that has ended
    folders: list[Path] = []
    threading.Thread(target=_exit_with_parent, args=(folders,), daemon=True).start()
    if not verbose:  # native code and `print` write past the logging system
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    os.dup2(2, 1)
    try:
        preload(toolchain, verbose)
    except SplitcheckError as error:
        connection.send(error)
        return
    import torch

    from splitcheck.stages import pipeline
    from splitcheck.toolchain.install.registered import restore

    left_behind = restore(registered) if registered else None
    if threads:
        torch.set_num_threads(threads)
    job, attempt = connection.recv()
    while True:
        folders += written_folders(job, attempt)
        progress("starting")
        connection.send(pipeline.run(job, replace(attempt, left_behind=left_behind), progress, keep))
        job, attempt = connection.recv()
        gc.collect()


def _exit_with_parent(folders: list[Path]) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    files.remove_scratch(folders, os.getpid())
    os._exit(1)
