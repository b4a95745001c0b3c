"""Finding Torch-TensorRT's Python without importing it: the installed one, or a copy fetched into the user's cache."""

import compileall
import contextlib
import hashlib
import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import filelock
import platformdirs
from packaging.version import InvalidVersion, Version

from splitcheck.errors import SplitcheckError
from splitcheck.location import Location
from splitcheck.report import Toolchain

OLDEST_TORCH = (2, 14)  # older ones lower differently, and abort on CUDA files
OLDEST = (2, 15)
FETCHED_VERSION = "2.15.0"
WHEEL = f"torch_tensorrt-{FETCHED_VERSION}-1-cp311-cp311-manylinux_2_28_x86_64.whl"
WHEEL_SHA256 = "56fb0668e5da9e5a26718ce75ca1dddfa74522ea4231610314b807c1b08ae87e"
_SOURCE_SHA256 = "576d9e42e6cbb55d025579c9755a3867455861708c8935b68925280817c22365"
"""Of the names and contents of the wheel's Python files."""
_COPY_FOLDER = f"torch-tensorrt-{FETCHED_VERSION}"
# Only the wheel's Python is used, so this one wheel serves every platform and Python version.
PIP_DOWNLOAD = (
    f"pip download torch-tensorrt=={FETCHED_VERSION} --no-deps --only-binary :all: "
    "--platform manylinux_2_28_x86_64 --python-version 3.11"
)
_OFFLINE = f"To work offline, run `{PIP_DOWNLOAD}` elsewhere and set SPLITCHECK_WHEEL to the file."


def cached() -> Location:
    folder = os.environ.get("SPLITCHECK_CACHE_DIR") or _default_cache()
    return Location(Path(folder).absolute() / _COPY_FOLDER / "torch_tensorrt", fetched=True)


def _default_cache() -> Path:
    """A user id with no passwd entry, as under `docker run --user`, has no home that it can write to."""
    with contextlib.suppress(RuntimeError):  # no home at all
        folder = platformdirs.user_cache_path("splitcheck")
        nearest = next(each for each in (folder, *folder.parents) if os.access(each, os.F_OK))
        if sys.platform == "win32" or nearest == folder or (folder.is_absolute() and os.access(nearest, os.W_OK)):
            return folder
    folder = Path(tempfile.gettempdir()) / f"splitcheck-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():  # code is imported from it
        raise SplitcheckError(f"{folder} belongs to another user. Set SPLITCHECK_CACHE_DIR to a folder of your own.")
    return folder


def installed() -> Location | None:
    """The Torch-TensorRT that `import torch_tensorrt` gives, of any version."""
    spec = importlib.util.find_spec("torch_tensorrt")
    if spec is None or spec.origin is None:
        return None
    package = Path(spec.origin).parent
    return Location(package, fetched=package.parent.name == _COPY_FOLDER)


def is_at_least(version: str, oldest: tuple[int, int]) -> bool:
    try:
        return Version(version).release >= oldest
    except InvalidVersion:
        return False


def locate() -> Location:
    torch_version = importlib.metadata.version("torch")
    if not is_at_least(torch_version, OLDEST_TORCH):
        raise SplitcheckError(
            f"torch {torch_version} partitions differently from Torch-TensorRT's own. Install torch 2.14 or newer."
        )
    found = installed()
    if found and is_at_least(found.version, OLDEST):
        return found
    if found and "torch_tensorrt" in sys.modules:
        raise SplitcheckError(
            f"Torch-TensorRT {found.version} is already imported, and splitcheck needs 2.15 or newer. "
            "Upgrade it, or use the splitcheck command, which fetches its own copy."
        )
    copy = cached()
    if not _is_whole(copy):
        try:
            _fetch(copy)
        except OSError as error:
            raise SplitcheckError(
                f"Cannot keep Torch-TensorRT in {copy.package.parent}: {error.strerror}. "
                "Set SPLITCHECK_CACHE_DIR to a folder that can be written."
            ) from error
    return copy


def describe(location: Location) -> Toolchain:
    return Toolchain(
        importlib.metadata.version("torch"), location.version, "fetched" if location.fetched else "installed"
    )


def _is_whole(copy: Location) -> bool:
    """A CI cache can come back with files missing or cut short, and a missing converter would change the answers."""
    digest = hashlib.sha256()
    try:
        for name in sorted(file.relative_to(copy.package).as_posix() for file in copy.package.rglob("*.py")):
            digest.update(name.encode() + (copy.package / name).read_bytes())
    except OSError:
        return False
    return digest.hexdigest() == _SOURCE_SHA256


def _fetch(copy: Location) -> None:
    """Unpack beside the final folder and rename, so that a folder with the final name is always whole."""
    home = copy.package.parent
    home.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{home}.lock"):
        if _is_whole(copy):  # another run fetched it while this one waited
            return
        why = "This happens once, and leaves your environment as it is."
        if home.exists():
            why = "The copy there was damaged."
        scratch = Path(f"{home}.partial")
        for leftover in (scratch, home):
            shutil.rmtree(leftover, ignore_errors=True)
        try:
            supplied = os.environ.get("SPLITCHECK_WHEEL")
            print(
                f"splitcheck: {'unpacking' if supplied else 'fetching'} Torch-TensorRT {FETCHED_VERSION} (5 MB) into "
                f"{home}. {why}",
                file=sys.stderr,
            )
            _unpack(Path(supplied) if supplied else _download(scratch), scratch / "unpacked")
            (scratch / "unpacked").rename(home)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _download(folder: Path) -> Path:
    command = [
        sys.executable,
        "-m",
        *PIP_DOWNLOAD.split(),
        "--disable-pip-version-check",
        "--no-input",
        "--dest",
        str(folder),
    ]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    wheels = list(folder.glob("*.whl"))
    if done.returncode or not wheels:
        said = (done.stderr.strip().splitlines() or ["no output"])[-1]
        raise SplitcheckError(f"pip could not fetch Torch-TensorRT ({said}). {_OFFLINE}")
    return wheels[0]


def _unpack(wheel: Path, folder: Path) -> None:
    if not wheel.is_file():
        raise SplitcheckError(f"SPLITCHECK_WHEEL names {wheel}, which is not a file. Point it at {WHEEL}.")
    if hashlib.sha256(wheel.read_bytes()).hexdigest() != WHEEL_SHA256:
        raise SplitcheckError(f"{wheel.name} does not have the SHA-256 of the official {WHEEL}. {_OFFLINE}")
    with zipfile.ZipFile(wheel) as archive:
        kept = [name for name in archive.namelist() if re.fullmatch(r"torch_tensorrt/.*\.py|.*/LICENSE", name)]
        archive.extractall(folder, kept)
    compileall.compile_dir(folder, quiet=2)  # images that set PYTHONDONTWRITEBYTECODE would compile it on every run
