"""`verify` against an audit and against eager PyTorch, in time and memory: python -m benchmarks.verify [NAME ...]"""

import statistics
import sys
import tempfile
import time
import timeit
from pathlib import Path

import torch
import torchvision

from benchmarks import full_size
from benchmarks.pretrained import run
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
FURTHER_SAMPLES = 30


def further_samples(folder: Path) -> None:
    """ResNet-50 after `.half()`, against eager runs of the float32 model. Both are in CPU time."""
    net = torchvision.models.resnet50().eval()
    frames = torch.rand(FURTHER_SAMPLES + 1, 1, 3, 224, 224)
    with torch.no_grad():
        eager = statistics.median(timeit.repeat(lambda: net(frames[0]), timer=time.process_time, number=1, repeat=15))
    samples = [frame.half() for frame in frames]
    torch.export.save(torch.export.export(net.half(), (samples[0],)), path := folder / "half.pt2")
    (folder / "samples").mkdir()
    for number, sample in enumerate(samples):
        torch.save(sample, folder / "samples" / f"{number}.pt")
    _, one = run("verify", path, "--policy", "stock", "--inputs", folder / "samples" / "0.pt")
    report, many = run("verify", path, "--policy", "stock", "--inputs", folder / "samples")
    runs = (many - one) / FURTHER_SAMPLES / eager
    verdict = report["results"][0]["verification"]["verdict"]
    print(f"After .half(), each further sample adds {runs:.1f} eager runs (of {eager:.2f} s), and it {verdict}")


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


if __name__ == "__main__":
    for chosen in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            measure(chosen, Path(scratch, "model.pt2"))
            if chosen == "resnet50":
                further_samples(Path(scratch))
