"""`verify` against an audit and against eager PyTorch, in time and memory: python -m benchmarks.verify [NAME ...]"""

import sys
import tempfile
from pathlib import Path

import torch

from benchmarks import full_size
from benchmarks.speed import SPLITCHECK, medians, numbers

EAGER = """
import psutil, resource, statistics, sys, timeit, torch
program = torch.export.load(sys.argv[1])
module, (args, kwargs) = program.module(), program.example_inputs
before = psutil.Process().memory_info().rss / 1024
with torch.no_grad():
    seconds = statistics.median(timeit.repeat(lambda: module(*args, **kwargs), number=1, repeat=9))
print(seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024)
"""


MODELS = {"gpt2": full_size.gpt2, "resnet50": full_size.resnet50, "full_hd": full_size.full_hd}
FURTHER_SAMPLES = 10


def further_samples(path: Path, eager_seconds: float) -> None:
    """In float16, on the sample's like."""
    (sample,), _ = torch.export.load(path).example_inputs
    folder = path.with_name("samples")
    folder.mkdir()
    for number in range(FURTHER_SAMPLES + 1):
        torch.save(torch.rand_like(sample), folder / f"{number}.pt")
    command = (*SPLITCHECK, "verify", path, "--policy", "stock", "--precision", "float16", "--inputs")
    one, many = medians((*command, folder / "0.pt"), (*command, folder), rounds=1)
    print(
        f"  In float16, each further sample adds {(many[0] - one[0]) / FURTHER_SAMPLES / eager_seconds:.1f} eager runs"
    )


def measure(name: str, path: Path) -> None:
    torch.export.save(MODELS[name](), path)
    audit, verify = medians((*SPLITCHECK, path), (*SPLITCHECK, "verify", path), rounds=1)
    eager_seconds, eager_megabytes = numbers(EAGER, path)
    seconds = verify[0] - audit[0]
    megabytes = verify[1] - audit[1]
    print(
        f"{name}: {verify[0] / audit[0]:.2f} times an audit ({verify[0]:.1f} s, {audit[0]:.1f} s). It adds "
        f"{seconds / eager_seconds:.1f} eager runs (of {eager_seconds:.2f} s), and {megabytes / eager_megabytes:.2f} "
        f"times their memory ({megabytes:.0f} MB, {eager_megabytes:.0f} MB)"
    )
    if name == "resnet50":
        further_samples(path, eager_seconds)


if __name__ == "__main__":
    for chosen in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            measure(chosen, Path(scratch, "model.pt2"))
