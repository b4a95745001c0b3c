"""Choosing a Torch-TensorRT without importing it: the installed one, or a copy fetched into the user's cache."""

import functools
import importlib.metadata
import importlib.util
import os
from dataclasses import replace
from pathlib import Path

from splitcheck.core.location import Location
from splitcheck.core.releases import EVERY_RELEASE_RUNS_ON, LAST_PATCH, NEWEST, OLDEST, WHEELS, minor
from splitcheck.errors import SplitcheckError
from splitcheck.report import Toolchain
from splitcheck.toolchain.install.fetch import COPY_PREFIX, fetched


def torch_version() -> str:
    return importlib.metadata.version("torch")


def installed() -> Location | None:
    """The Torch-TensorRT that `import torch_tensorrt` gives, of any version."""
    spec = importlib.util.find_spec("torch_tensorrt")
    if spec is None or spec.origin is None:
        return None
    package = Path(spec.origin).parent
    is_copy = package.parent.name.removeprefix(COPY_PREFIX) in WHEELS and package.parent.name.startswith(COPY_PREFIX)
    is_rtx = any(package.parent.glob("torch_tensorrt_rtx-*-info")) or os.getenv("USE_TRT_RTX", "").lower() == "true"
    return Location(package, is_copy, "rtx" if is_rtx and not is_copy else "standard")


@functools.cache
def is_installed(location: Location) -> bool:
    """Whether this is the user's own Torch-TensorRT, asked about its own target."""
    return not location.fetched and location == installed()


def locate(release: str | None = None) -> Location:
    """Finds a Torch-TensorRT. With no release named, it is the one that the user would compile with."""
    torch = minor(torch_version())
    found = installed()
    if torch < minor(OLDEST):
        raise SplitcheckError(f"splitcheck needs torch 2.9 or newer, and this is {torch_version()}. {INSTALL_APART}")
    own = found if found and not found.fetched else None
    if own and own.version.partition("+")[0] == release:
        return own
    if release:
        return replace(_fetched_for_this_torch(release), target=own.target if own else "standard")
    if own and minor(own.version) >= minor(OLDEST):
        return replace(own, why="it is installed")
    if own:
        lack = f"the installed {own.version or 'one'} is too old for splitcheck"
    else:
        lack = "none is installed"
    if torch >= EVERY_RELEASE_RUNS_ON:
        return replace(fetched(NEWEST), why=f"{lack}, and it is the newest")
    return replace(fetched(LAST_PATCH["{}.{}".format(*torch)]), why=f"{lack}, and it is made for this torch")


INSTALL_APART = (
    "Install splitcheck apart from your environment, with `uv tool install` or `pipx install`. "
    "It then has a torch of its own, and reads the same files."
)


def _fetched_for_this_torch(release: str) -> Location:
    if minor(torch_version()) < min(minor(release), EVERY_RELEASE_RUNS_ON):
        raise SplitcheckError(
            f"This needs Torch-TensorRT {release}, which cannot run on torch {torch_version()}. {INSTALL_APART}"
        )
    return fetched(release)


def describe(location: Location) -> Toolchain:
    return Toolchain(
        torch_version(),
        location.version,
        "fetched" if location.fetched else "installed",
        location.target,
        location.tensorrt_version,
        location.why,
        location.named,
        untested=location.version.partition("+")[0] not in WHEELS,
    )
