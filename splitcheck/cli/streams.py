"""A stdout or stderr that is closed, or whose reader has gone, must not change the exit code."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any, TextIO

from splitcheck.errors import SplitcheckError


@contextmanager
def standard_streams() -> Iterator[None]:
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:  # closed by the shell; the next pipe or file would take its number
            _silence(descriptor)
            setattr(sys, name, open(descriptor, "w" if descriptor else "r", closefd=False))  # noqa: SIM115
    with redirect_stderr(_Unfailing(sys.stderr)):
        yield


def to_stdout(text: str) -> None:
    try:
        sys.stdout.buffer.write(text.encode("utf-8", "backslashreplace"))
        sys.stdout.flush()
    except OSError as error:
        _silence(sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # a reader such as `head` has only had enough
            raise SplitcheckError(f"Cannot write the report to stdout: {error.strerror}.") from error


def streams_are_one() -> bool:
    """As on a terminal, or in a log of both. What stdout has said need then not be repeated on stderr."""
    return os.path.sameopenfile(1, 2)


class _Unfailing:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            _silence(self._stream.fileno())
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _silence(descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
