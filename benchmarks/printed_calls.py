"""Runs the call that `fix` prints, for each model of the zoo: python -m benchmarks.printed_calls RELEASE [NAME ...]

Each script runs in a new process, with torch's own loader and the real `compile()`. The build and the GPU are stood in
for. It exits 1 unless every script gives the partition that `fix` reported.
"""

import sys
import tempfile
from pathlib import Path

import torch

from benchmarks import zoo
from tests.support.pasted import fixed_and_pasted

if __name__ == "__main__":
    release, *chosen = sys.argv[1:]
    names = chosen or list(zoo.MODELS)
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{name}.pt2") for name in names]
        for name, path in zip(names, paths, strict=True):
            torch.export.save(zoo.exported(name), path)
        outcomes = fixed_and_pasted(release, paths)
    for name, outcome in zip(names, outcomes, strict=True):
        print(f"{name}: fix checked {outcome['checked']}, script {outcome['script']} ({outcome['seconds']:.0f} s)")
    sys.exit(any(outcome["checked"] != outcome["script"] for outcome in outcomes))
