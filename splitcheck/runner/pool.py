"""Worker processes, so that a crash, a hang or an out-of-memory kill costs one model and no more."""

import contextlib
import multiprocessing
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from types import ModuleType
from typing import Any

from splitcheck.core import files
from splitcheck.core.attempts import Attempt, EngineId, written_folders
from splitcheck.core.jobs import Job
from splitcheck.errors import SplitcheckError
from splitcheck.report import ModelReport
from splitcheck.runner.options import RunOptions
from splitcheck.runner.worker import Kept, preload, serve
from splitcheck.toolchain.install import machine
from splitcheck.toolchain.install.upstream import can_load
from splitcheck.toolchain.patches.scoped import module_replaced

Watcher = Callable[[int, str], None]
"""Told how many models are done, and what is going on."""
_OWN_FAULTS = ("SIGABRT", "SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL")
"""The signals of code that crashes. Any other comes from outside, and says nothing about the model."""


def run_in_workers(
    tasks: Sequence[tuple[Job, Attempt]], options: RunOptions, watch: Watcher, chores: Iterable[Callable[[], None]]
) -> list[tuple[ModelReport, bool]]:
    """The reports in the order of the tasks, each with whether a worker crashed on the way to it.

    `chores` are done one by one while the workers are busy, as far as there is time.
    """
    undone = iter(chores)
    jobs = [job for job, _ in tasks]
    most_workers = _most_workers(jobs, options)
    threads = None
    watch(0, "importing torch")
    if _can_share_imports(jobs):
        # The Python API's caller goes on, and may want another toolchain next.
        is_shared = not options.in_this_process and len({job.toolchain for job in jobs}) == 1
        preload(jobs[0].toolchain if is_shared else None, options.verbose)
        threads = 1
    numbered = [(index, job, attempt) for index, (job, attempt) in enumerate(tasks)]
    waiting = deque(sorted(numbered, key=lambda task: repr(task[1].toolchain)))  # so that a worker serves many
    reports: dict[int, tuple[ModelReport, bool]] = {}
    busy: list[_Worker] = []
    try:
        while waiting or busy:
            while waiting and len(busy) < most_workers:
                busy.append(_Worker(*waiting.popleft(), options, threads))
            _do_one(undone)
            wait([other.connection for other in busy], timeout=0.2)
            for worker in list(busy):
                outcome = worker.poll(options.timeout)
                if isinstance(outcome, ModelReport):
                    reports[worker.index] = outcome, bool(worker.attempt.crashed)
                elif outcome is not None:
                    waiting.appendleft((worker.index, worker.job, outcome))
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


def _do_one(chores: Iterator[Callable[[], None]]) -> None:
    chore = next(chores, None)
    if chore:
        chore()


def _most_workers(jobs: list[Job], options: RunOptions) -> int:
    if any(job.time or (job.build and machine.has_driver()) for job in jobs):
        return 1  # they would share the GPU. A builder times its kernels too, and takes all the memory that it finds
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    return options.jobs or min(cores, 4)  # each can take a gigabyte


def _can_share_imports(jobs: list[Job]) -> bool:
    """Whether workers can fork with the imports done. CUDA does not survive a fork, and the import starts it."""
    return len(jobs) > 1 and not machine.has_driver() and all(map(_can_fork, jobs))


def _can_fork(job: Job) -> bool:
    return sys.platform == "linux" and not machine.cuda_may_have_started() and can_load(job.toolchain)


def _start(connection: Connection, job: Job, options: RunOptions, threads: int | None) -> Any:
    if _can_fork(job):
        # A thread pool does not survive a fork, and the caller of the Python API may have used torch's.
        if options.in_this_process:
            threads = 1
        arguments = (connection, job.toolchain, options.verbose, threads, None)
        process: Any = multiprocessing.get_context("fork").Process(target=serve, args=arguments)
        process.start()
        return process
    registered = None
    if options.in_this_process:
        from splitcheck.toolchain.install.registered import collect

        registered = collect()
    process = multiprocessing.get_context("spawn").Process(
        target=serve, args=(connection, job.toolchain, options.verbose, threads, registered)
    )
    with module_replaced("__main__", ModuleType("__main__")):  # or it would run the caller's script again
        process.start()
    return process


class _Worker:
    def __init__(self, index: int, job: Job, attempt: Attempt, options: RunOptions, threads: int | None) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        self._process = _start(theirs, job, options, threads)
        theirs.close()
        self.take(index, job, attempt)

    def can_take(self, job: Job) -> bool:
        """Whether the job has this worker's toolchain and imports. Other converters would change its answer."""
        return (job.toolchain, job.imports) == (self.job.toolchain, self.job.imports) and not self.connection.closed

    def take(self, index: int, job: Job, attempt: Attempt) -> None:
        self.index = index
        self.job = job
        self.attempt = attempt
        self.stage = "importing torch"
        self._building: EngineId | None = None
        self._kept: ModelReport | None = None
        self._started: float | None = None
        with contextlib.suppress(ConnectionError):  # the process has died, which `poll` reports
            self.connection.send((job, attempt))

    def poll(self, timeout: float | None) -> ModelReport | Attempt | None:
        """The report; or the next attempt, where an engine's build ended the process; or None while it works."""
        try:
            while self.connection.poll():
                message = self.connection.recv()
                if isinstance(message, SplitcheckError):
                    raise message
                if isinstance(message, ModelReport):
                    self.stage = "done"
                    return message
                if isinstance(message, Kept):
                    self._kept = message.answer
                    continue
                self.stage, self._building = message
                self._started = self._started or time.monotonic()
        except (EOFError, ConnectionError):
            return self._crashed()
        if timeout and self._started and time.monotonic() - self._started > timeout:
            self.stop()
            return self._ended(f"Timed out after {timeout:g} s while {self.stage}. Raise --timeout.")
        return None

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        files.remove_scratch(written_folders(self.job, self.attempt), self._process.pid)
        self.connection.close()

    def _crashed(self) -> ModelReport | Attempt:
        self._process.join(5)
        code = self._process.exitcode or 0
        self.stop()
        how = f"exit code {code}" if code >= 0 else signal.Signals(-code).name
        if how == "SIGKILL":
            how += ", which often means that memory ran out"
        if self._building and (code >= 0 or how in _OWN_FAULTS):
            why = f"a converter or the builder crashed its process ({how})"
            return replace(self.attempt, crashed={**self.attempt.crashed, self._building: why})
        return self._ended(f"The worker crashed ({how}) while {self.stage}. Run this model alone, with --verbose.")

    def _ended(self, why: str) -> ModelReport:
        if self._kept:
            return self._kept.cut_short(why)
        return ModelReport(self.job.path, why)
