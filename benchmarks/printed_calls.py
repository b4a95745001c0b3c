"""Runs the call that `fix` prints, for each model of the zoo: python -m benchmarks.printed_calls RELEASE [NAME ...]

Each script runs in a new process, with torch's own loader and the real `compile()`. The build and the GPU are stood in
for. It exits 1 unless every script gives the partition that `fix` reported.
"""

import sys
import tempfile
from pathlib import Path

import torch

import splitcheck
from benchmarks import zoo
from benchmarks.recipes import ALLOWED
from splitcheck.toolchain.install.hooks import Hook
from tests.support.pasted import pasted


def runs_as_checked(name: str, release: str, folder: Path) -> bool:
    torch.export.save(zoo.exported(name), path := folder / "model.pt2")
    script = folder / "compile.py"
    precision = "float16" if Hook.AUTOCAST.is_in(release) else None
    fixed = splitcheck.fix(
        path, output=folder / "fixed.pt2", script=script, allow=ALLOWED, precision=precision, release=release
    )
    fix = fixed.report.models[0].fix
    assert fix
    found = pasted(release, [script])[str(script)]
    print(f"{name}: fix reported {fix.with_settings}, and the script gives {found}", flush=True)
    return fix.with_settings is not None and found == [fix.with_settings.engines, fix.with_settings.torch_segments]


if __name__ == "__main__":
    chosen, *names = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        results = [runs_as_checked(name, chosen, Path(scratch)) for name in names or zoo.MODELS]
    sys.exit(not all(results))
