"""The Torch-TensorRT releases that splitcheck knows, and the targets whose rules they have."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from splitcheck.errors import UsageError, suggestion

Minor = tuple[int, int]


class Wheel(NamedTuple):
    sha256: str
    source_sha256: str
    """Of the names and contents of its Python files."""


WHEELS = {
    "2.9.0": Wheel(
        "3e543b55c7336a6cf92a94bba0de51274b8fd8592a1bb6c01b536b7170a3bc3a",
        "994798e0d05ad3354420096b943cb4acf68d3526a9c3b24838e4f430a1734363",
    ),
    "2.10.0": Wheel(
        "b64450453b5d06bf91d17b082eb78b0f250f18a1bb6f3f2ae3965deca0f2a22f",
        "8fb5cf1eee3175aa714ced9ca2ba3392edf08f72bebca426dd6dca6c1a3bd780",
    ),
    "2.11.0": Wheel(
        "ba45f3420ab3978e39346a0b40fb0da9e539869676e5242519f95d58909c0901",
        "359bae3dd1c22439e5925aecb47e3b803c02149e9744c1c94caa1b729d490f89",
    ),
    "2.12.0": Wheel(
        "41f9c6e5decaa7a350f0f320b9456f087b5074b3b14f778f7fc7d056234dfa39",
        "7eef4678dc081c01b6436fb1a01cba2f062c98d8f8ca6655f1b5756994ea24d4",
    ),
    "2.12.1": Wheel(
        "d4c36294a534ea2862aa00717bf5dd76b86cb1c62f6bb75dc2d7548d60074635",
        "045712bfb054a0e4c02e15adcb7539ddab7f56f4219ad47ed7cfcae04c50c33b",
    ),
    "2.13.0": Wheel(
        "91b0cc45e4c1d7612b31a556116f01868393c3d7fdec97c6a703aef74335911c",
        "0b8d62a77495540100f6061298ca532f80163316c4e97f45e5a20be2fd3d4c85",
    ),
    "2.14.0": Wheel(
        "12756addfacb326d0ff99aa9f35c1534954d73afaea8492472d95b389101d707",
        "859ddba69a290ae142457e94d3bf40b4c8f48465ad51a55db3988cf57ce67986",
    ),
    "2.15.0": Wheel(
        "56fb0668e5da9e5a26718ce75ca1dddfa74522ea4231610314b807c1b08ae87e",
        "576d9e42e6cbb55d025579c9755a3867455861708c8935b68925280817c22365",
    ),
}
"""Oldest first. Each release is made for the torch of its own number."""
OLDEST, *_, NEWEST = WHEELS
LAST_PATCH = {version.rpartition(".")[0]: version for version in WHEELS}
POLICIES_SINCE = (2, 15)
"""Any policy but `stock` builds on what came with this release."""
EVERY_RELEASE_RUNS_ON = (2, 14)
"""An older torch lowers otherwise than the releases after it expect."""
TARGETS = {"standard": (8, 9), "rtx": (8, 9), "rtx-turing": (7, 5)}
"""With the compute capability that a rule is told, where no GPU can be asked."""


def minor(version: str) -> Minor:
    """The first two numbers of a version, or (0, 0) for text that is no version."""
    found = re.match(r"(\d+)\.(\d+)", version)
    if found:
        return (int(found[1]), int(found[2]))
    return (0, 0)


def parse_releases(typed: Iterable[str]) -> list[str]:
    """Full versions, oldest first and once each."""
    known = {"all": list(LAST_PATCH.values())} | {name: [LAST_PATCH.get(name, name)] for name in (*LAST_PATCH, *WHEELS)}
    names = [name.strip().lower().removeprefix("v") for name in typed]
    for name in names:
        if name not in known:
            raise UsageError(f"Unknown release '{name}'. Choose from: {', '.join(known)}.")
    return [version for version in WHEELS if any(version in known[name] for name in names)]


def parse_targets(typed: Iterable[str]) -> list[str]:
    names = list(dict.fromkeys(name.strip().lower().replace("_", "-") for name in typed))
    for name in names:
        if name not in TARGETS:
            jetson = " For Jetson, take standard with --tensorrt-version."
            raise UsageError(f"Unknown target '{name}'.{suggestion(name, TARGETS)}{jetson}")
    return names
