"""Results of earlier runs, before gating. A stale one could be a false pass, so the key has all that decides an answer.

Nothing here imports torch.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import platform
import sys
from pathlib import Path

from blake3 import blake3
from pydantic import TypeAdapter

from splitcheck.core import files
from splitcheck.core.attempts import Attempt
from splitcheck.core.jobs import Job
from splitcheck.errors import SplitcheckError
from splitcheck.report import ModelReport
from splitcheck.toolchain.install import machine
from splitcheck.toolchain.install.fetch import cache_folder

MOST_BYTES = 100 * 2**20
_PACKAGES = ("torch", "torchvision", "modelopt", "torchao", "tensorrt", "tensorrt_rtx")
"""Their code is in the key, with splitcheck's own. Of any other package, the version is."""
_VARIABLES = ("TORCH", "PYTORCH", "TRT", "TENSORRT", "USE_TRT", "CUDA_VISIBLE_DEVICES", "PYTHONPATH", "LD_LIBRARY_PATH")
_NO_CODE = {"__pycache__", "include"}


class CachedResult:
    """The place of one job's result. A file that is damaged, or cannot be read or written, is a miss."""

    def __init__(self, job: Job) -> None:
        self._reads = [Path(path) for path in (job.path, *job.paths)]
        self._job = job
        self._as_hashed = self._state()
        asked = json.dumps([job.model_dump(), [size for size, *_ in self._as_hashed]], sort_keys=True, default=str)
        self._prefix = blake3(asked.encode()).hexdigest()[:32]
        self._folder = cache_folder() / "results"
        self._places = _places()
        self._environment = _environment()  # before imports change them

    @functools.cached_property
    def _path(self) -> Path:
        code = map(_code, (*self._places, self._job.toolchain.package))
        parts = [self._environment, *code, *map(_content, self._reads)]
        return self._folder / f"{self._prefix}-{blake3(ascii(parts).encode()).hexdigest()}"

    def prepare(self) -> None:
        """Hashes the model's file. That is slow, so where no result can match it waits until the workers are busy."""
        with contextlib.suppress(OSError):
            _ = self._path

    def read(self) -> ModelReport | None:
        with contextlib.suppress(OSError):
            if not any(self._folder.glob(f"{self._prefix}-*")):
                return None
            seal, _, data = self._path.read_bytes().partition(b"\n")
            if seal == self._seal(data):
                with contextlib.suppress(OSError):
                    self._path.touch()
                return TypeAdapter(ModelReport).validate_python(json.loads(data))
        return None

    def write(self, report: ModelReport) -> None:
        data = json.dumps(dataclasses.asdict(report)).encode()
        with contextlib.suppress(OSError, SplitcheckError):
            if report.error is None and not report.remedies_cut_short and self._state() == self._as_hashed:
                with files.replacing(self._path) as scratch:
                    scratch.write_bytes(self._seal(data) + b"\n" + data)
                (self._folder / ".gitignore").write_text("*\n")  # some CI services cache only inside the checkout
                _trim(self._folder)

    def _seal(self, data: bytes) -> bytes:
        return blake3(self._path.name.encode() + data).hexdigest().encode()

    def _state(self) -> list[tuple[int, ...]]:
        """What shows that a file was replaced while it was audited."""
        return [(stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns) for stat in map(os.stat, self._reads)]


def entry_for(job: Job, attempt: Attempt) -> CachedResult | None:
    """The job's place in the cache. None for a job that measures time, writes a file or runs the user's code."""
    writes_a_file = attempt.output or job.save_outputs
    if job.time or job.build or job.imports or job.allow_pickle or writes_a_file or attempt.source or attempt.verbose:
        return None
    with contextlib.suppress(OSError):  # the audit then says what is wrong with the file
        if not all(Path(path).is_file() for path in (job.path, *job.paths)):
            return None
        return CachedResult(job)
    return None


def _trim(folder: Path) -> None:
    """Keeps the cache small, by removing the results that were used longest ago."""
    held = [(path.stat(), path) for path in folder.iterdir() if path.name != ".gitignore"]
    total = 0
    for stat, path in sorted(held, key=lambda entry: -entry[0].st_mtime_ns):
        total += max(stat.st_size, 4096)
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)


def _content(path: Path) -> str:
    """A file's BLAKE3 hash. SHA-256 takes eight times as long on a processor with no instructions for it."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, blake3).hexdigest()  # type: ignore[type-var]


@functools.cache
def _places() -> list[Path]:
    """Where each of the packages is installed."""
    specs = (finder.find_spec(name, None) for name in _PACKAGES for finder in sys.meta_path)
    origins = {Path(spec.origin) for spec in specs if spec and spec.origin} | {Path(__file__).parents[1]}
    return sorted(origin.parent if origin.name == "__init__.py" else origin for origin in origins)


@functools.cache
def _environment() -> list[object]:
    versions = [entry.name for folder in sys.path for entry in sorted(Path(folder).glob("*.*-info"))]
    variables = sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
    gpu_host = platform.node() if machine.has_driver() else None
    return [versions, variables, sys.version, sys.platform, platform.machine(), gpu_host]


@functools.cache
def _code(package: Path) -> str:
    """A fingerprint of a package: its Python by content, and its libraries by size."""
    digest = blake3(package.read_bytes() if package.is_file() else b"")
    for folder, folders, names in os.walk(package):
        folders[:] = sorted(set(folders) - _NO_CODE)
        for path in (Path(folder, name) for name in sorted(names)):
            digest.update(os.fsencode(path.name))
            digest.update(path.read_bytes() if path.suffix == ".py" else b"%d" % path.stat().st_size)
    return digest.hexdigest()
