"""An audit against a dry run, in time and memory: python -m benchmarks.speed"""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks import full_size
from splitcheck.toolchain.install.fetch import cache_folder

SPLITCHECK = (sys.executable, "-m", "splitcheck")
ROOT = Path(__file__).parents[1]
# A child inherits its parent's peak memory, so a small process starts the command and reports on it.
MEASURE = """import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"""

os.environ["SPLITCHECK_NO_CACHE"] = "1"
compileall.compile_dir(ROOT / "splitcheck", quiet=1)  # as pip does for any install but an editable one


def numbers(*command: object) -> list[float]:
    return [float(part) for part in subprocess.check_output([sys.executable, "-c", *map(str, command)]).split()]


def medians(*commands: tuple[object, ...], rounds: int = 3) -> list[tuple[float, float]]:
    """Seconds, and the peak megabytes of the largest process, for commands that take turns."""
    runs = [[numbers(MEASURE, *command) for command in commands] for _ in range(rounds)]
    return [tuple(map(statistics.median, zip(*each, strict=True))) for each in zip(*runs, strict=True)]


def peer(folder: Path) -> str:
    torch.export.save(full_size.gpt2(), path := folder / "gpt2.pt2")
    # Each first audit finds no results, and writes one. The second finds it.
    cached = ("env", "SPLITCHECK_NO_CACHE=0", *SPLITCHECK, path)
    first = ("sh", "-c", 'rm -rf "$0" && exec "$@"', cache_folder() / "results", *cached)
    dry_run = (sys.executable, Path(__file__).with_name("peer.py"), path)
    ours, again, theirs = medians(first, cached, dry_run, rounds=7)
    return (
        f"GPT-2, four policies against one dry run: {ours[0] / theirs[0]:.2f} of the time "
        f"({ours[0]:.1f} s, {theirs[0]:.1f} s), "
        f"{ours[1] / theirs[1]:.2f} of the memory ({ours[1]:.0f} MB, {theirs[1]:.0f} MB); "
        f"unchanged, {again[0] / theirs[0]:.2f} of the time ({again[0]:.1f} s)"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(peer(Path(scratch)))
