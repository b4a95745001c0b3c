"""The errors that users see. Each message gives the cause and the way out."""

import difflib
import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

OUT_OF_MEMORY = re.compile(
    "can't allocate memory|not enough memory|out of memory|OutOfMemory|bad_alloc"
    "|failed to map segment|cannot map zero-fill|[Cc]annot allocate memory|can't start new thread"
)
"""How torch and TensorRT say so, and then the loader of libraries and Python."""
_OUT_OF_SPACE = re.compile("No space left|No usable temporary directory|PytorchStreamWriter failed")
_SHORTAGES = (errno.ENOMEM, errno.ENOSPC, errno.EMFILE, errno.EDQUOT, errno.EFBIG)


class SplitcheckError(Exception):
    """splitcheck could not do what was asked."""

    exit_code = 3


class UsageError(SplitcheckError):
    """An option, a setting or a config file is wrong."""

    exit_code = 2


class CompileRaises(SplitcheckError):
    """Torch-TensorRT's own `compile()` fails on the model, before there is a partition."""

    op: str | None = None
    """The operator in the file that lowering was working on, where that is known."""
    cause: str = ""
    """The message without its remedy."""


class NeedsGpu(SplitcheckError):
    """A program that is on the GPU cannot be lowered on this machine."""


class OutOfResources(BaseException):
    """The machine ran out of memory, space or time. That is no fault of the model: `except Exception` passes it."""


def raise_if_out_of_resources(error: BaseException | None) -> None:
    """Call this first in every broad `except` clause around work on a model."""
    while error is not None:
        is_full = isinstance(error, OSError) and error.errno in _SHORTAGES
        says_so = OUT_OF_MEMORY.search(str(error)) or _OUT_OF_SPACE.search(str(error))
        if is_full or says_so or isinstance(error, MemoryError | TimeoutError):
            raise OutOfResources(brief(error)) from error
        error = error.__cause__ or error.__context__


@contextmanager
def shortages_told_apart() -> Iterator[None]:
    """An error that comes of a shortage leaves the block as `OutOfResources`."""
    try:
        yield
    except Exception as error:
        raise_if_out_of_resources(error)
        raise


def suggestion(typed: str, known: Iterable[str]) -> str:
    """A sentence to append to an error: the nearest known word, or all of them where they are few."""
    known = list(known)
    if close := difflib.get_close_matches(typed, known, n=1):
        return f" Did you mean '{close[0]}'?"
    if len(known) <= 24:
        return f" Choose from: {', '.join(known)}."
    return ""


def brief(error: BaseException) -> str:
    """Someone else's exception on one line. Wrappers that only repeat a traceback are skipped."""
    while error.__cause__ is not None and "Traceback" in str(error):
        error = error.__cause__
    if isinstance(error, SplitcheckError):
        return str(error)
    first_line = next(iter(str(error).strip().splitlines()), "")
    return f"{type(error).__name__}: {first_line[:300]}".removesuffix(": ")
