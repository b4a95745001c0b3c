"""Refusing, before any work is done, an output that would destroy something of the user's."""

import contextlib
import zipfile
from collections.abc import Sequence
from pathlib import Path

from splitcheck.core import files
from splitcheck.errors import UsageError

FIX_MARK = "extra/splitcheck"
"""A member of every archive that `fix` writes."""
_KINDS = {
    **dict.fromkeys([".pt2", ".ep"], "an exported program"),
    ".onnx": "an ONNX model",
    **dict.fromkeys([".pt", ".pth", ".safetensors", ".data", ".npy", ".npz", ".engine"], "a model or its data"),
    **dict.fromkeys([".yaml", ".yml", ".toml"], "a config"),
    **dict.fromkeys([".py", ".sh", ".ipynb"], "a script"),
}


def check_outputs(reports: Sequence[Path], models: Sequence[tuple[Path, str]], reads: Sequence[Path]) -> None:
    """`models` has each model that is written, with the suffix of its format. It may replace one of that format,
    and a program only if `fix` wrote it. The first of `reads` is the model that it is made from.
    """
    outputs = [*((path, _KINDS[suffix]) for path, suffix in models), *((path, None) for path in reports)]
    for index, (path, own_kind) in enumerate(outputs):
        if path.is_dir():
            raise UsageError(f"{path} is a folder. Name a file to write.")
        if own_kind and files.is_stream(path):
            raise UsageError(f"{path} is a pipe or a device, and a model is written to a regular file. Name one.")
        earlier = [] if files.is_stream(path) else [other for other, _ in outputs[:index]]
        if any(files.same_file(path, other) for other in (*reads, *earlier)):
            raise UsageError(f"Writing {path} would overwrite an input or another output. Choose another path.")
        if (kind := _kind(path)) not in (None, own_kind):
            raise UsageError(f"Writing {path} would overwrite {kind}. Choose another path, or delete that file.")
        if own_kind == _KINDS[".pt2"] and zipfile.is_zipfile(path) and not _was_written_by_fix(path, reads[0]):
            raise UsageError(
                f"Writing {path} would overwrite a program that `splitcheck fix` did not write. "
                "Choose another path, or delete that file."
            )


def _was_written_by_fix(path: Path, model: Path) -> bool:
    """splitcheck 0.1 left no mark. Its files had the root folder `archive`, and the model's weights and samples."""
    members = _checksums(path)
    if any(name.partition("/")[2] == FIX_MARK for name in members):
        return True
    own = {name.partition("/")[2]: checksum for name, checksum in _checksums(model).items()}
    data = [name for name in own if name.startswith(("data/weights/", "data/sample_inputs/"))]
    return bool(data) and all(members.get(f"archive/{name}") == own[name] for name in data)


def _checksums(path: Path) -> dict[str, int]:
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return {member.filename: member.CRC for member in archive.infolist()}
    return {}


def _kind(path: Path) -> str | None:
    """What an existing file is, where that is no report."""
    if not path.is_file() or files.is_stream(path):
        return None
    if kind := _KINDS.get(path.resolve().suffix.lower()) or _KINDS.get(path.suffix.lower()):
        return kind
    if zipfile.is_zipfile(path):
        return _KINDS[".pt2"]
    with path.open("rb") as file:
        start = file.read(200)
    if b'"baseline_version"' in start:
        return "a baseline"
    return "a script" if start.startswith(b"#!") else None
