"""Writing files so that a reader sees the old content or the new, never a part."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from splitcheck.errors import SplitcheckError

_LOCK_SECONDS = 60


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which becomes `path` if the block succeeds."""
    target = path.resolve()
    scratch = _scratch(path, os.getpid())
    with _naming_the_cause(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            if target.is_file():
                shutil.copymode(target, scratch)
            scratch.replace(target)
        finally:
            with suppress(OSError):
                scratch.unlink()


def remove_scratch(folders: Iterable[Path], process: int) -> None:
    """Removes the scratch files that a process has left by being killed while it wrote."""
    for folder in folders:
        with suppress(OSError):
            for scratch in folder.glob(f".*.{process}.partial"):
                scratch.unlink()


def _scratch(path: Path, process: int) -> Path:
    target = path.resolve()
    return target.with_name(f".{target.name[:50]}.{process}.partial")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Holds a lock on a file. The lock is a second file that exists only meanwhile, so it works on shared volumes."""
    lock = Path(f"{path.resolve()}.lock")
    with _naming_the_cause(path):
        lock.parent.mkdir(parents=True, exist_ok=True)
        try:
            with filelock.SoftFileLock(lock, timeout=_LOCK_SECONDS):
                yield
        except filelock.Timeout:
            raise SplitcheckError(
                f"Cannot write {path}: it is locked. If no run is writing it, delete {lock}."
            ) from None


def write_text(path: Path, text: str) -> None:
    data = text.encode("utf-8", "backslashreplace")
    if is_stream(path):
        with _naming_the_cause(path), suppress(BrokenPipeError):
            descriptor = _own_descriptor(path)
            with open(descriptor or path, "ab", closefd=not descriptor) as stream:
                stream.write(data)
        return
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, a device, or a file that the shell has opened, as in `>>log`. None may be replaced."""
    return path.exists() and not path.is_dir() and (not path.is_file() or _own_descriptor(path) is not None)


def _own_descriptor(path: Path) -> int | None:
    if path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve():
        return int(path.name)
    return next((descriptor for descriptor in (1, 2) if os.path.samestat(os.fstat(descriptor), path.stat())), None)


@contextmanager
def _naming_the_cause(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SplitcheckError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error


def same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def shown(text: str) -> str:
    """The text, with each path under the working folder made relative."""
    folder = re.escape(f"{Path.cwd()}{os.sep}")
    return re.sub(rf"(?<![^\s(`'\"=]){folder}(?=\S)", "", text)


def relative(path: Path | str, start: Path | str = ".") -> str:
    """`path` as seen from `start`, with forward slashes on every platform."""
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:  # another drive on Windows
        return Path(path).as_posix()
