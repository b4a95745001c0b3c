"""The inside of a worker process: import once, then run jobs until told to stop."""

import gc
import multiprocessing
import os
import signal
import threading
from multiprocessing.connection import Connection
from typing import Any

from splitcheck import files
from splitcheck.errors import SplitcheckError
from splitcheck.jobs import Job
from splitcheck.toolchain.patches.speed import collector_paused
from splitcheck.toolchain.quiet import quiet


def preload(verbose: bool) -> Any:
    """Import all that a job needs, and return the pipeline. The imports are exempted from garbage collection."""
    with collector_paused(), quiet(verbose):
        from splitcheck.toolchain.upstream import upstream

        upstream()
        from splitcheck import pipeline

        gc.freeze()
    return pipeline


def serve(connection: Connection, verbose: bool, threads: int | None) -> None:
    """Sends (stage, building) while it works, then a ModelReport, or an error that ends the whole run."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets Ctrl-C, and stops its workers
    taken: list[Job] = []
    threading.Thread(target=_exit_with_parent, args=(taken,), daemon=True).start()
    if not verbose:  # native code and `print` write past the logging system
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    os.dup2(2, 1)
    gc.disable()  # once between jobs is enough, and the last job's garbage goes with the process
    try:
        pipeline = preload(verbose)
        if threads:
            import torch

            torch.set_num_threads(threads)
        job = connection.recv()
        while True:
            taken[:] = [job]
            connection.send(("starting", False))
            connection.send(pipeline.run(job, lambda stage, building=False: connection.send((stage, building))))
            job = connection.recv()
            gc.collect()
    except SplitcheckError as error:
        connection.send(error)


def _exit_with_parent(taken: list[Job]) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    for path, _ in taken[0].writes if taken else ():
        files.remove_scratch(path, os.getpid())
    os._exit(1)
