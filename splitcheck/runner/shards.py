"""Splitting a list of models across CI jobs."""

import functools
import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from splitcheck.core import files
from splitcheck.errors import UsageError
from splitcheck.report import Shard
from splitcheck.runner.request import Request
from splitcheck.toolchain.install.locate import describe


def take_shard(
    requests: Sequence[Request], typed: str, config: Path, updating_baseline: bool
) -> tuple[Sequence[Request], Shard]:
    parts = re.fullmatch(r"(\d{1,6})/(\d{1,6})", typed.strip())
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise UsageError(f"--shard takes I/N with I from 1 to N, such as 2/4, and not '{typed}'.")
    index = int(parts[1])
    total = int(parts[2])
    fleet = _digest([files.relative(request.job.path, config.parent) for request in requests])
    asked = _digest([updating_baseline, *(_asked(request, config.parent) for request in requests)])
    taken = requests[index - 1 :: total]
    return taken, Shard(index, total, fleet, asked, tuple(request.job.path for request in taken))


def _digest(plain: Any) -> str:
    return hashlib.sha256(ascii(plain).encode()).hexdigest()[:16]


def _asked(request: Request, folder: Path) -> str:
    """What decides the model's verdict. Paths are from the config, since each runner may have its own checkout."""
    from_config = functools.partial(files.relative, start=folder)
    job = request.job.model_dump() | request.job.with_paths(from_config)
    job["imports"] = [from_config(name) if name.endswith(".py") else name for name in request.job.imports]
    del job["path"], job["toolchain"], job["advice"], job["typed_inputs"], job["input_notes"]
    if request.job.toolchain.named:
        job["toolchain"] = describe(request.job.toolchain).name
    return json.dumps([job, request.limits.model_dump() | request.limits.with_paths(from_config)], sort_keys=True)
