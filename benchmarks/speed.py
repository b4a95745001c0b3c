"""Speed and memory, as ratios within one run: python -m benchmarks.speed [NAME ...]"""

import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch import nn

from splitcheck.toolchain.install.fetch import cache_folder

SPLITCHECK = (sys.executable, "-m", "splitcheck")
ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples" / "camera_encoder.pt2"
# A child inherits its parent's peak memory, so a small process starts the command and reports on it.
MEASURE = """import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"""
AFTER_IMPORTS = """import gc, sys, time
from splitcheck.runner.worker import preload
from splitcheck.toolchain.install.locate import locate
import splitcheck
gc.disable()  # as in a worker
preload(locate(), False)
splitcheck.audit(sys.argv[2])  # the first run imports more
started = time.perf_counter()
report = splitcheck.audit(sys.argv[1]).models[0]
print(time.perf_counter() - started, report.results[0].counts.cuts)"""


os.environ["SPLITCHECK_NO_CACHE"] = "1"
compileall.compile_dir(ROOT / "splitcheck", quiet=1)  # as pip does for any install but an editable one


def numbers(*command: object) -> list[float]:
    return [float(part) for part in subprocess.check_output([sys.executable, "-c", *map(str, command)]).split()]


def medians(*commands: tuple[object, ...], rounds: int = 3) -> list[tuple[float, float]]:
    """Seconds, and the peak megabytes of the largest process, for commands that take turns."""
    runs = [[numbers(MEASURE, *command) for command in commands] for _ in range(rounds)]
    return [tuple(map(statistics.median, zip(*each, strict=True))) for each in zip(*runs, strict=True)]


def saved(model: nn.Module, sample: torch.Tensor, path: Path) -> Path:
    torch.export.save(torch.export.export(model.eval(), (sample,)), path)
    return path


def peer(folder: Path) -> str:
    from benchmarks import full_size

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


def memory(folder: Path) -> str:
    paths = [
        saved(
            nn.Sequential(*(nn.Linear(width, width) for _ in range(10))), torch.rand(1, width), folder / f"{width}.pt2"
        )
        for width in (1000, 8216)
    ]
    small, large = medians(*((*SPLITCHECK, path) for path in paths), rounds=1)
    return (
        f"2.7 GB of weights against 40 MB: {large[1] / small[1]:.2f} of the memory "
        f"({large[1]:.0f} MB, {small[1]:.0f} MB)"
    )


class Chain(nn.Module):
    """Blocks of 50 nodes, each with one operator that has no converter."""

    def __init__(self, nodes: int) -> None:
        super().__init__()
        self.blocks = nodes // 50

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for _ in range(self.blocks):
            for _ in range(24):
                x = x.sin() + x
            x = x.abs().lgamma()
        return x


def scaling(folder: Path) -> str:
    paths = [saved(Chain(nodes), torch.rand(4), folder / f"{nodes}.pt2") for nodes in (2_000, 20_000)]
    small, large = (numbers(AFTER_IMPORTS, path, EXAMPLE) for path in paths)
    return (
        f"20,000 nodes against 2,000: {large[0] / small[0]:.1f} times the time after imports "
        f"({large[0]:.1f} s with {large[1]:.0f} cuts, {small[0]:.1f} s with {small[1]:.0f})"
    )


def batch(folder: Path) -> str:
    paths = [shutil.copy(EXAMPLE, folder / f"small_{number}.pt2") for number in range(30)]
    (config := folder / "audits.yaml").write_text("models: [small_*.pt2]\n")
    (together, _), *apart = medians((*SPLITCHECK, "batch", config), *((*SPLITCHECK, path) for path in paths), rounds=1)
    total = sum(seconds for seconds, _ in apart)
    return (
        f"30 small models, one batch against 30 runs: {together / total:.2f} of the time "
        f"({together:.1f} s, {total:.0f} s)"
    )


def releases(folder: Path) -> str:
    subprocess.run((*SPLITCHECK, EXAMPLE, "--release", "all"), capture_output=True, check=True)  # fetches the wheels
    every, one = medians((*SPLITCHECK, EXAMPLE, "--release", "all"), (*SPLITCHECK, EXAMPLE))
    return f"--release all against one audit: {every[0] / one[0]:.1f} times the time ({every[0]:.1f} s, {one[0]:.1f} s)"


def fix(folder: Path) -> str:
    from benchmarks import full_size

    torch.export.save(full_size.rt_detr(), path := folder / "rt_detr.pt2")
    fixing, audit = medians((*SPLITCHECK, "fix", path, "--output", folder / "fixed.pt2"), (*SPLITCHECK, path), rounds=1)
    return f"RT-DETR, fix against an audit: {fixing[0] / audit[0]:.1f} times ({fixing[0]:.0f} s, {audit[0]:.0f} s)"


def help_time(folder: Path) -> str:
    ours, bare = medians((*SPLITCHECK, "--help"), (sys.executable, "-c", "pass"), rounds=9)
    return f"--help: {ours[0]:.2f} s, where Python alone starts in {bare[0]:.2f} s"


if __name__ == "__main__":
    benchmarks = {"peer": peer, "memory": memory, "scaling": scaling, "batch": batch, "help": help_time}
    benchmarks |= {"releases": releases, "fix": fix}
    print(f"{time.strftime('%Y-%m-%d')}, torch {torch.__version__}, {os.cpu_count()} cores")
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as scratch:
            print(benchmarks[name](Path(scratch)), flush=True)
