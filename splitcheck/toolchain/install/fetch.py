"""Copies of Torch-TensorRT's Python in the user's cache, each fetched once from its pinned wheel."""

import compileall
import contextlib
import functools
import hashlib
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

from splitcheck.core.location import Location
from splitcheck.core.releases import NEWEST, WHEELS
from splitcheck.errors import SplitcheckError

COPY_PREFIX = "torch-tensorrt-"
_FROM_UV = {
    "PIP_INDEX_URL": ("UV_DEFAULT_INDEX", "UV_INDEX_URL"),
    "PIP_EXTRA_INDEX_URL": ("UV_INDEX", "UV_EXTRA_INDEX_URL"),
    "PIP_FIND_LINKS": ("UV_FIND_LINKS",),
}


def cache_folder() -> Path:
    return Path(os.environ.get("SPLITCHECK_CACHE_DIR") or _default_cache()).absolute()


def fetched(version: str) -> Location:
    return _made_whole(Location(cache_folder() / f"{COPY_PREFIX}{version}" / "torch_tensorrt", fetched=True), version)


@functools.cache
def _made_whole(copy: Location, version: str) -> Location:
    if not _is_whole(copy, version):
        try:
            _fetch(copy, version)
        except OSError as error:
            raise SplitcheckError(
                f"Cannot keep Torch-TensorRT in {copy.package.parent}: {error.strerror}. "
                "Set SPLITCHECK_CACHE_DIR to a folder that can be written."
            ) from error
    return copy


def _default_cache() -> Path:
    """A user id with no passwd entry, as under `docker run --user`, has no home that it can write to."""
    with contextlib.suppress(RuntimeError):  # no home at all
        folder = platformdirs.user_cache_path("splitcheck")
        nearest = next(parent for parent in (folder, *folder.parents) if os.access(parent, os.F_OK))
        if sys.platform == "win32" or nearest == folder or (folder.is_absolute() and os.access(nearest, os.W_OK)):
            return folder
    folder = Path(tempfile.gettempdir()) / f"splitcheck-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():  # code is imported from it
        raise SplitcheckError(f"{folder} belongs to another user. Set SPLITCHECK_CACHE_DIR to a folder of your own.")
    return folder


def _is_whole(copy: Location, version: str) -> bool:
    """A CI cache can come back with files missing or cut short, and a missing converter would change the answers."""
    digest = hashlib.sha256()
    try:
        for name in sorted(file.relative_to(copy.package).as_posix() for file in copy.package.rglob("*.py")):
            digest.update(name.encode() + (copy.package / name).read_bytes())
    except OSError:
        return False
    return digest.hexdigest() == WHEELS[version].source_sha256


def _fetch(copy: Location, version: str) -> None:
    """Unpack beside the final folder and rename, so that a folder with the final name is always whole."""
    home = copy.package.parent
    home.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{home}.lock"):
        if _is_whole(copy, version):  # another run fetched it while this one waited
            return
        why = "This happens once, and leaves your environment as it is."
        if home.exists():
            why = "The copy there was damaged."
        scratch = Path(f"{home}.partial")
        for leftover in (scratch, home):
            shutil.rmtree(leftover, ignore_errors=True)
        try:
            supplied = _supplied(version)
            print(
                f"splitcheck: {'unpacking' if supplied else 'fetching'} Torch-TensorRT {version} (5 MB) into "
                f"{home}. {why}",
                file=sys.stderr,
            )
            _unpack(supplied or _download(scratch, version), scratch / "unpacked", version)
            (scratch / "unpacked").rename(home)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _supplied(version: str) -> Path | None:
    """SPLITCHECK_WHEEL names a folder of wheels, or one wheel, which is the newest unless its name says otherwise."""
    if not (named := os.environ.get("SPLITCHECK_WHEEL")):
        return None
    if (path := Path(named)).is_dir():
        return next(path.glob(f"torch_tensorrt-{version}-*.whl"), None)
    if not path.is_file():
        raise SplitcheckError(f"SPLITCHECK_WHEEL names {path}, which is not a file or a folder. {_offline(version)}")
    if next((wheel for wheel in WHEELS if f"-{wheel}-" in path.name), NEWEST) != version:
        return None
    return path


def _pip_download(version: str) -> str:
    """Only the wheel's Python is used, so one wheel serves every platform and Python version."""
    return (
        f"pip download torch-tensorrt=={version} --no-deps --only-binary :all: "
        "--platform manylinux_2_28_x86_64 --python-version 3.11"
    )


def _offline(version: str) -> str:
    return f"To work offline, run `{_pip_download(version)}` elsewhere and set SPLITCHECK_WHEEL to the file."


def _download(folder: Path, version: str) -> Path:
    options = ["--disable-pip-version-check", "--no-input", "--dest", str(folder)]
    command = [sys.executable, "-m", *_pip_download(version).split(), *options]
    environment = _uv_indexes() | os.environ
    done = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", check=False)
    wheels = list(folder.glob("*.whl"))
    if done.returncode or not wheels:
        said = (done.stderr.strip().splitlines() or ["no output"])[-1]
        raise SplitcheckError(
            f"pip could not fetch Torch-TensorRT {version} ({said}). If your index is set in a uv.toml or a "
            f"pyproject.toml, put it in PIP_INDEX_URL too. {_offline(version)}"
        )
    return wheels[0]


def _uv_indexes() -> dict[str, str]:
    """uv's environment variables as pip's. uv lets an index have a name, as in `internal=https://...`."""
    found = {pip: next(filter(None, map(os.environ.get, names)), "") for pip, names in _FROM_UV.items()}
    return {name: re.sub(r"(^|\s)[\w-]+=", r"\1", value.replace(",", " ")) for name, value in found.items() if value}


def _unpack(wheel: Path, folder: Path, version: str) -> None:
    if hashlib.sha256(wheel.read_bytes()).hexdigest() != WHEELS[version].sha256:
        raise SplitcheckError(f"{wheel.name} does not have the SHA-256 of the official wheel. {_offline(version)}")
    with zipfile.ZipFile(wheel) as archive:
        kept = [name for name in archive.namelist() if re.fullmatch(r"torch_tensorrt/.*\.py|.*/LICENSE", name)]
        archive.extractall(folder, kept)
    compileall.compile_dir(folder, quiet=2)  # images that set PYTHONDONTWRITEBYTECODE would compile it on every run
