"""Worker processes, so that a crash, a hang or an out-of-memory kill costs one model and no more."""

import contextlib
import multiprocessing
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from multiprocessing.connection import wait
from typing import Any

from splitcheck import files
from splitcheck.batch.worker import preload, serve
from splitcheck.errors import SplitcheckError
from splitcheck.jobs import Job
from splitcheck.report import ModelReport
from splitcheck.toolchain import machine

Watcher = Callable[[int, str], None]
"""Told how many models are done, and what is going on."""


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores, 4)  # each can take a gigabyte


def run_jobs(jobs: Sequence[Job], workers: int, timeout: float | None, watch: Watcher) -> list[ModelReport]:
    """The reports in the order of the jobs."""
    # A forked worker starts with the parent's imports, but CUDA does not survive a fork, and the import starts it.
    shared = len(jobs) > 1 and sys.platform == "linux" and not machine.has_driver()
    if any(job.time or (job.build and machine.has_driver()) for job in jobs):
        workers = 1  # a builder times its kernels too, and takes all the GPU's memory that it finds
    watch(0, "importing torch")
    if shared:
        preload(jobs[0].verbose)
    waiting = deque(enumerate(jobs))
    reports: dict[int, ModelReport] = {}
    busy: list[_Worker] = []
    try:
        while waiting or busy:
            while waiting and len(busy) < workers:
                busy.append(_Worker(*waiting.popleft(), threads=1 if shared else None))
            wait([each.connection for each in busy], timeout=0.2)
            for worker in list(busy):
                outcome = worker.poll(timeout)
                if isinstance(outcome, ModelReport):
                    reports[worker.index] = outcome
                elif outcome is not None:
                    waiting.appendleft((worker.index, outcome))
                watch(len(reports), f"{worker.job.path}: {worker.stage}")
                if outcome is None:
                    continue
                if waiting and worker.can_take(waiting[0][1]):
                    worker.take(*waiting.popleft())
                else:
                    worker.stop()
                    busy.remove(worker)
    finally:
        for worker in busy:
            worker.stop()
    return [reports[index] for index in range(len(jobs))]


class _Worker:
    def __init__(self, index: int, job: Job, threads: int | None) -> None:
        context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        self.connection, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(theirs, job.verbose, threads))
        self._process.start()
        theirs.close()
        self.take(index, job)

    def can_take(self, job: Job) -> bool:
        """Not after other imports, whose converters would change the answer."""
        return job.imports == self.job.imports and not self.connection.closed

    def take(self, index: int, job: Job) -> None:
        self.index, self.job, self.stage, self._building = index, job, "importing torch", False
        self._started: float | None = None
        with contextlib.suppress(ConnectionError):  # the process has died, which `poll` reports
            self.connection.send(job)

    def poll(self, timeout: float | None) -> ModelReport | Job | None:
        """The report; or the job to run again, where an engine's build ended the process; or None while it works."""
        try:
            while self.connection.poll():
                message = self.connection.recv()
                if isinstance(message, SplitcheckError):
                    raise message
                if isinstance(message, ModelReport):
                    self.stage = "done"
                    return message
                self.stage, self._building = message
                self._started = self._started or time.monotonic()
        except (EOFError, ConnectionError):
            return self._crashed()
        if timeout and self._started and time.monotonic() - self._started > timeout:
            self.stop()
            return ModelReport(self.job.path, f"Timed out after {timeout:g} s while {self.stage}. Raise --timeout.")
        return None

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        for path, _ in self.job.writes:
            files.remove_scratch(path, self._process.pid)
        self.connection.close()

    def _crashed(self) -> ModelReport | Job:
        self._process.join(5)
        code = self._process.exitcode or 0
        self.stop()
        how = f"exit code {code}" if code >= 0 else signal.Signals(-code).name
        how += ", which often means that memory ran out" if how == "SIGKILL" else ""
        if self._building and (build := self.job.build):
            crashed = {**build.crashed, self.stage: f"the builder crashed its process ({how})"}
            return replace(self.job, build=replace(build, crashed=crashed))
        return ModelReport(
            self.job.path, f"The worker crashed ({how}) while {self.stage}. Run this model alone, with --verbose."
        )
