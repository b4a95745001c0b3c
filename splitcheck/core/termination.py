"""Tidying up when the process is told to end."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class _Terminated(BaseException):
    pass


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """SIGTERM runs every `finally` inside the block, and then ends the process as it would have.

    A handler of the caller's own stays in place.
    """

    def unwind(_signal: int, _frame: FrameType | None) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second one would cut the tidying short
        raise _Terminated

    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        was_terminated = signal.signal(signal.SIGTERM, signal.SIG_DFL) == signal.SIG_IGN
        if was_terminated:
            signal.raise_signal(signal.SIGTERM)
