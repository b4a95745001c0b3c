"""Progress on stderr: a bar on a terminal, and plain lines in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column

from splitcheck.report.human_text import printable
from splitcheck.runner.pool import Watcher

_QUIET_SECONDS = 15


@contextmanager
def showing_progress(total: int) -> Iterator[Watcher]:
    if not sys.stderr.isatty():
        yield _log(total)
        return
    text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
    columns = (BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn(), text)
    # No refresh thread, and no redirected streams: worker processes are forked while this runs.
    bar = Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        expand=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = bar.add_task("", total=total)

    def watch(done: int, doing: str) -> None:
        bar.start()
        bar.update(task, completed=done, description=printable(doing), refresh=True)

    try:
        yield watch
    finally:
        bar.stop()


def _log(total: int) -> Watcher:
    """A line when one of several models is done, and when there has been none for a while."""
    last_done = 0
    last_time = time.monotonic()

    def watch(done: int, doing: str) -> None:
        nonlocal last_done, last_time
        if (done > last_done and total > 1) or time.monotonic() - last_time > _QUIET_SECONDS:
            print(f"[{done}/{total}] {printable(doing)}", file=sys.stderr, flush=True)
            last_done = done
            last_time = time.monotonic()

    return watch
