"""The zip file around a program: telling it from other files, and reading its members."""

import json
import mmap
import re
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from splitcheck.core.zip_files import MOST_DIRECTORY_BYTES, directory_bytes
from splitcheck.errors import SplitcheckError
from splitcheck.graph.archive import bounds

_ALIGNMENT = 16  # the widest element, complex128


class Container:
    """An open archive. Members are named from its root folder, whatever folders a re-zipping put around that."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file = file
        self._zip = zipfile.ZipFile(file)
        self._unpack_budget = max(bounds.UNPACKED_BYTES, bounds.UNPACKED_RATIO * size)
        infos = [info for info in self._zip.infolist() if not info.is_dir()]
        if len(infos) > bounds.MEMBERS:
            raise bounds.over("archive members", bounds.MEMBERS)
        named = {info.filename.replace("\\", "/"): info for info in infos}
        if len(named) < len(infos):
            raise bounds.damaged("two members have the same name")
        markers = [name for name in named if name.rsplit("/", 1)[-1] == "archive_format"]
        if not markers:
            raise SplitcheckError(_other_zip(list(named)))
        root = min(markers, key=len).removesuffix("archive_format")
        self.members = {name.removeprefix(root): info for name, info in named.items() if name.startswith(root)}

    @cached_property
    def model(self) -> str:
        """The name of the one program in the archive."""
        models = [found[1] for name in self.members if (found := re.fullmatch(r"models/(.*)\.json", name))]
        if len(models) == 1:
            return models[0]
        if models:
            raise SplitcheckError(f"The archive holds {len(models)} programs. Save each with torch.export.save.")
        if any(name.startswith("data/aotinductor/") for name in self.members):
            raise SplitcheckError(
                "This is an AOTInductor package: compiled code with no graph. "
                "Audit the exported program that it was made from, saved with torch.export.save."
            )
        raise bounds.damaged("it holds no program")

    def open(self, name: str) -> IO[bytes]:
        return self._zip.open(self._info(name))

    def read(self, name: str) -> bytes:
        try:
            with self.open(name) as member:
                return member.read(self._info(name).file_size)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise bounds.damaged(f"{name[:80]!r} has a wrong checksum or does not unpack") from error

    def read_json(self, name: str) -> Any:
        info = self._info(name)
        if info.file_size > bounds.JSON_BYTES:
            raise bounds.over("bytes of unpacked JSON", bounds.JSON_BYTES)
        if info.file_size > max(bounds.JSON_SMALL_BYTES, bounds.JSON_RATIO * info.compress_size):
            raise SplitcheckError(
                f"The file's JSON unpacks to over the limit of {bounds.JSON_RATIO} times its size, which no real "
                "graph does. Audit the file as torch.export.save wrote it."
            )
        text = self.read(name)
        if sum(map(text.count, (b"{", b"[", b","))) > bounds.JSON_VALUES:
            raise bounds.over("JSON values", bounds.JSON_VALUES)
        try:
            return json.loads(text)
        except RecursionError:
            raise bounds.over("levels of nesting", bounds.NESTING) from None
        except ValueError as error:
            raise bounds.damaged(f"{name} is not JSON ({error})") from error

    def map(self, name: str) -> memoryview:
        """A member's bytes, read from disk only when touched. Writes to them never reach the file."""
        info = self._info(name)
        if info.file_size == 0:
            return memoryview(b"")
        if info.compress_type == zipfile.ZIP_STORED:
            name_length, extra_length = struct.unpack_from("<HH", self._mapped, info.header_offset + 26)
            start = info.header_offset + 30 + name_length + extra_length
            if start % _ALIGNMENT == 0:
                return self._mapped[start : start + info.file_size]
        return self._unpacked(name, info.file_size)

    @cached_property
    def _mapped(self) -> memoryview:
        return _map(self._file)

    def _unpacked(self, name: str, size: int) -> memoryview:
        self._unpack_budget -= size
        if self._unpack_budget < 0:
            raise SplitcheckError("The weights unpack to far more than the file's size. Store them uncompressed.")
        if size < 1 << 20:  # each map holds a file descriptor
            return memoryview(bytearray(self.read(name)))
        with tempfile.TemporaryFile() as copy, self.open(name) as member:
            shutil.copyfileobj(member, copy, 1 << 20)
            copy.flush()
            return _map(copy)

    def _info(self, name: str) -> zipfile.ZipInfo:
        if name not in self.members:
            raise bounds.damaged(f"{name[:80]!r} is missing")
        return self.members[name]


@contextmanager
def open_container(path: Path) -> Iterator[Container]:
    try:
        if path.exists() and not path.is_file():
            raise SplitcheckError("This is not a file. Name the .pt2 files themselves, such as exports/*.pt2.")
        file = path.open("rb")
    except OSError as error:
        raise SplitcheckError(f"Cannot open the file: {error.strerror}. Check the path.") from error
    with file:
        size = path.stat().st_size
        _check_start(file.read(256), path.suffix)
        if directory_bytes(file) > MOST_DIRECTORY_BYTES:
            raise bounds.over("bytes of zip directory", MOST_DIRECTORY_BYTES)
        try:
            container = Container(file, size)
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
            raise bounds.damaged("it is truncated, or its zip directory is unreadable") from error
        yield container


def _map(file: IO[bytes]) -> memoryview:
    return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))


_CHECKPOINT = f"This is a torch.save checkpoint, not an exported program. {bounds.SAVE_AGAIN}"


def _check_start(start: bytes, suffix: str) -> None:
    if start.startswith(b"PK"):
        return
    if suffix.lower() in (".py", ".ipynb"):
        raise SplitcheckError(f"This is source code, which splitcheck does not run. {bounds.SAVE_AGAIN}")
    if not start:
        raise SplitcheckError("The file is empty. Check the step that writes or downloads it.")
    if b"git-lfs" in start[:64]:
        raise SplitcheckError("This is a Git LFS pointer, not the model. Run `git lfs pull`.")
    if start.startswith(b"\x80"):
        raise SplitcheckError(_CHECKPOINT)
    if start.startswith(b"\x08") and start[2:3] in b"\x12\x1a\x22\x28\x32\x3a":
        raise SplitcheckError("This is an ONNX file. Audit the .pt2; `splitcheck drift --onnx` compares the two.")
    raise SplitcheckError(f"This is not a .pt2 archive. {bounds.SAVE_AGAIN}")


def _other_zip(names: list[str]) -> str:
    last_parts = {name.rsplit("/", 1)[-1] for name in names}
    if "serialized_exported_program.json" in last_parts:
        return (
            "The file was saved by torch 2.7 or older, in a layout that is no longer read. "
            "Export it with a newer torch."
        )
    if "constants.pkl" in last_parts:
        return f"This is a TorchScript file, not an exported program. {bounds.SAVE_AGAIN}"
    if "data.pkl" in last_parts:
        return _CHECKPOINT
    if any(name.endswith(".pt2") for name in names):
        return "This is a zip file with a .pt2 inside. Unzip it, and audit that."
    return f"This is a zip file, but not a .pt2 archive. {bounds.SAVE_AGAIN}"
