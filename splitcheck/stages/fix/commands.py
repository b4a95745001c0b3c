"""Command lines that repeat a job's options, for the user to copy."""

import math
import shlex
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from splitcheck.core.attempts import IN_MEMORY
from splitcheck.core.jobs import EVERY_OUTPUT, Job
from splitcheck.report import Counts, Fix
from splitcheck.toolchain.install.settings import without_precision

_KEPT_HALF_SHARE = 0.9
"""The gate lets it fall by a tenth, as a baseline does."""


def fix_command(job: Job, allow: Iterable[str]) -> str:
    """With every option of the audit that decides which rewrites are made."""
    precision, settings = without_precision(job.settings)
    if job.path == IN_MEMORY:
        keywords = {"allow": list(allow), "precision": precision, "settings": settings, "device": job.device}
        given = "".join(f", {name}={value!r}" for name, value in keywords.items() if value)
        return f"fixed = splitcheck.fix(program{given}).program"
    words = ["splitcheck", "fix", _as_argument(job.path), "--output", str(PurePath(job.path).with_suffix(".fixed.pt2"))]
    words += _each("--allow", allow)
    words += _each("--precision", [precision])
    words += _each("--device", [job.device])
    words += _each("--set", (f"{name}={_as_typed(settings[name])}" for name in sorted(settings)))
    words += _each("--range", (f"{name}={_as_typed(sizes)}" for name, sizes in job.ranges.items()))
    return shlex.join([*words, *_reading_options(job)])


def gate_command(job: Job, found: Fix, counts: Counts) -> str:
    """It holds the fixed file, under its own recipe, to what `fix` found."""
    words = ["splitcheck", "verify", _as_argument(found.output), "--recipe"]
    words += ["--max-engines", str(counts.engines), "--max-torch-segments", str(counts.torch_segments)]
    if least := math.floor(100 * _KEPT_HALF_SHARE * (found.half_share or 0)) / 100:
        words += ["--min-half-share", str(least)]
    words += _each("--reference", [job.reference or _original(job, found)])
    words += _each("--max-relative-error", map(_output_limit, job.max_relative_error))
    words += _each("--max-absolute-error", map(_output_limit, job.max_absolute_error))
    words += _each("--ship-as", job.ship_as)
    words += _each("--inputs", job.typed_inputs)
    words += _each("--size", (f"{name}={size}" for name, size in job.sizes.items()))
    if job.seed:
        words += ["--seed", str(job.seed)]
    return shlex.join([*words, *_reading_options(job)])


def _original(job: Job, found: Fix) -> str | None:
    """It is no reference for a file that may rightly pick another of equal values."""
    if job.path == IN_MEMORY or any(rewrite.caveat for rewrite in found.rewrites):
        return None
    return _as_argument(job.path)


def _reading_options(job: Job) -> Iterator[str]:
    yield from _each("--import", job.imports)
    toolchain = job.toolchain
    if toolchain.named or job.upgrade_from:
        yield from ("--release", toolchain.version.partition("+")[0], "--target", toolchain.target)
        yield from _each("--tensorrt-version", [toolchain.tensorrt_version])
    if job.allow_pickle:
        yield "--allow-pickle"


def _output_limit(limit: tuple[str, float]) -> str:
    name, value = limit
    if name == EVERY_OUTPUT:
        return str(value)
    return f"{name}={value}"


def _each(flag: str, values: Iterable[str | None]) -> list[str]:
    return [word for value in values if value for word in (flag, value)]


def _as_argument(path: str) -> str:
    if path.startswith("-"):
        return f"./{path}"
    return path


def _as_typed(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value)
