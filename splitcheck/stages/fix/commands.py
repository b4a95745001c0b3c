"""Command lines that repeat a job's options, for the user to copy."""

import itertools
import math
import shlex
from collections.abc import Iterable
from pathlib import PurePath

from splitcheck.core.attempts import IN_MEMORY
from splitcheck.core.jobs import EVERY_OUTPUT, Job
from splitcheck.report import Counts, Fix
from splitcheck.report.compare import KEPT_HALF_SHARE
from splitcheck.toolchain.install.settings import without_precision

Flags = dict[str, Iterable[object]]
"""Each is written once for every value but None."""


def fix_command(job: Job, allow: Iterable[str]) -> str:
    """With every option of the audit that decides which rewrites are made."""
    precision, settings = without_precision(job.settings)
    precision = job.precision or precision
    if job.path == IN_MEMORY:
        keywords = {"allow": list(allow), "precision": precision, "settings": settings, "device": job.device}
        given = "".join(f", {name}={value!r}" for name, value in keywords.items() if value)
        return f"fixed = splitcheck.fix(program{given}).program"
    flags: Flags = {
        "--output": [PurePath(job.path).with_suffix(".fixed.pt2")],
        "--allow": allow,
        "--precision": [precision],
        "--device": [job.device],
        "--set": (f"{name}={_as_typed(settings[name])}" for name in sorted(settings)),
        "--range": (f"{name}={_as_typed(sizes)}" for name, sizes in job.ranges.items()),
    }
    return _command(["fix", _as_argument(job.path)], flags, job)


def gate_command(job: Job, found: Fix, counts: Counts) -> str:
    """It holds the fixed file, under its own recipe, to what `fix` found."""
    least_share = math.floor(100 * KEPT_HALF_SHARE * (found.half_share or 0)) / 100
    flags: Flags = {
        "--max-engines": [counts.engines],
        "--max-torch-segments": [counts.torch_segments],
        "--min-half-share": [least_share or None],
        "--reference": [job.reference or _original(job, found)],
        "--max-relative-error": map(_output_limit, job.max_relative_error),
        "--max-absolute-error": map(_output_limit, job.max_absolute_error),
        "--ship-as": job.ship_as,
        "--inputs": job.typed_inputs,
        "--size": (f"{name}={size}" for name, size in job.sizes.items()),
        "--seed": [job.seed or None],
    }
    return _command(["verify", _as_argument(found.output), "--recipe"], flags, job)


def _original(job: Job, found: Fix) -> str | None:
    """It is no reference for a file that may rightly pick another of equal values."""
    if job.path == IN_MEMORY or any(rewrite.caveat for rewrite in found.rewrites):
        return None
    return _as_argument(job.path)


def _command(start: list[str], flags: Flags, job: Job) -> str:
    """With the options that say how the file is read."""
    flags["--import"] = job.imports
    toolchain = job.toolchain
    if toolchain.named or job.upgrade_from:
        flags |= {
            "--release": [toolchain.version.partition("+")[0]],
            "--target": [toolchain.target],
            "--tensorrt-version": [toolchain.tensorrt_version],
        }
    given = [(flag, str(value)) for flag, values in flags.items() for value in values if value is not None]
    words = ["splitcheck", *start, *itertools.chain(*given)]
    if job.allow_pickle:
        words.append("--allow-pickle")
    return shlex.join(words)


def _output_limit(limit: tuple[str, float]) -> str:
    name, value = limit
    if name == EVERY_OUTPUT:
        return str(value)
    return f"{name}={value}"


def _as_argument(path: str) -> str:
    if path.startswith("-"):
        return f"./{path}"
    return path


def _as_typed(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value)
