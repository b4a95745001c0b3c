"""What an output may replace. Anything else is refused before any work is done."""

import codecs
import os
import zipfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from blake3 import blake3

from splitcheck.core import files
from splitcheck.errors import UsageError

FIX_MARK = "extra/splitcheck"
"""A member of every archive that `fix` writes."""
ONNX_MARK = "corrected by splitcheck drift"
"""A key in the metadata of every ONNX file that `drift` writes."""
OUTPUTS_MARK = "splitcheck outputs 1"
"""The first value in every file that --save-outputs writes. The second is the file's name."""
_SAMPLED_BYTES = 2**16
_SOURCE_SUFFIXES = (".yaml", ".yml", ".toml", ".py", ".sh", ".ipynb")
_SOURCE_STARTS = (b"#!", b"version https://git-lfs")


@dataclass(frozen=True)
class Kind:
    """A kind of output, and the existing files that one of that kind may replace."""

    replaces: str
    may_replace: Callable[[Path], bool]
    takes_streams: bool = False


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_SAMPLED_BYTES)


def _is_plain_text(path: Path) -> bool:
    """Whether it is text, and no config, script, baseline or pointer to a large file."""
    start = _start_of(path)
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return False
    is_source = path.resolve().suffix.lower() in _SOURCE_SUFFIXES or start.startswith(_SOURCE_STARTS)
    is_baseline = b'"baseline_version"' in start[:200]
    return b"\0" not in start and not is_source and not is_baseline


def _is_fixed_program(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.partition("/")[2] == FIX_MARK for name in archive.namelist())
    except zipfile.BadZipFile:
        return False


def _is_corrected_onnx(path: Path) -> bool:
    """ONNX puts a model's metadata after its graph."""
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _SAMPLED_BYTES, 0))
        return ONNX_MARK.encode() in file.read()


def is_saved_outputs(path: Path) -> bool:
    return zipfile.is_zipfile(path) and OUTPUTS_MARK.encode() in _start_of(path)[:500]


def is_saved_outputs_under_its_own_name(path: Path) -> bool:
    """A copy or a link under another name is one that the user means to keep."""
    return is_saved_outputs(path) and os.fsencode(path.name) in _start_of(path)[:1000]


def sealed_script(code: str) -> str:
    """Under two lines of comment, with a checksum by which an edit shows."""
    checksum = blake3(code.encode("utf-8", "backslashreplace")).hexdigest()[:16]
    return (
        "# Written by splitcheck fix. Run it on a machine with a GPU and Torch-TensorRT.\n"
        f"# Once you edit it, --script no longer replaces it. Checksum: {checksum}\n{code}"
    )


def _is_unedited_script(path: Path) -> bool:
    """A checkout may have changed its line ends."""
    text = path.read_text("utf-8", "replace")
    return text == sealed_script(text.split("\n", 2)[-1])


REPORT = Kind("a text file that is no config, baseline or script", _is_plain_text, takes_streams=True)
PROGRAM = Kind("a program that `splitcheck fix` wrote", _is_fixed_program)
ONNX = Kind("an ONNX file that `splitcheck drift` wrote", _is_corrected_onnx)
SCRIPT = Kind("a script that --script wrote, and that has not been edited since", _is_unedited_script)
OUTPUTS = Kind("a file that --save-outputs wrote", is_saved_outputs)


def check_outputs(outputs: Iterable[tuple[Path, Kind]], reads: Sequence[Path]) -> None:
    taken = list(reads)
    for path, kind in outputs:
        if path.is_dir():
            raise UsageError(f"{path} is a folder. Name a file to write.")
        is_stream = files.is_stream(path)
        if is_stream and not kind.takes_streams:
            raise UsageError(f"{path} is a pipe or a device, and only a report can go to one. Name a regular file.")
        if any(files.same_file(path, other) for other in taken):
            raise UsageError(f"Writing {path} would overwrite an input or another output. Choose another path.")
        if not is_stream:
            check_replaceable(path, kind)
            taken.append(path)


def check_replaceable(path: Path, kind: Kind) -> None:
    """An empty file, as `mktemp` makes one, holds nothing that could be lost."""
    try:
        is_free = not path.exists() or path.stat().st_size == 0 or kind.may_replace(path)
    except OSError as error:
        raise UsageError(f"Cannot tell what {path} holds: {error.strerror}. Choose another path.") from error
    if not is_free:
        raise UsageError(
            f"Writing {path} would overwrite another kind of file: this output replaces only {kind.replaces}. "
            "Choose another path, or delete that file."
        )
