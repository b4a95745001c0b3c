"""`verify` against an audit and against eager PyTorch, in time and memory: python -m benchmarks.verify [NAME ...]"""

import sys
import tempfile
from pathlib import Path

import torch
import torchvision

from benchmarks import zoo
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


def resnet50() -> torch.export.ExportedProgram:
    return zoo.export(torchvision.models.resnet50(), lambda net, x: net(x), torch.rand(1, 3, 224, 224))


def full_hd() -> torch.export.ExportedProgram:
    frames = zoo.frames(2, 3, 1080, 1920).float()
    return zoo.export(torch.nn.Conv2d(3, 16, 3), lambda net, x: (net(x / 64 - 2).relu() * 2 + 1).mean((2, 3)), frames)


MODELS = {"gpt2": zoo.gpt2, "resnet50": resnet50, "full_hd": full_hd}

if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            torch.export.save(MODELS[name](), path := Path(scratch, "model.pt2"))
            audit, verify = medians((*SPLITCHECK, path), (*SPLITCHECK, "verify", path))
            eager = numbers(EAGER, path)
        seconds, megabytes = verify[0] - audit[0], verify[1] - audit[1]
        print(
            f"{name}: {verify[0] / audit[0]:.2f} times an audit ({verify[0]:.1f} s, {audit[0]:.1f} s). It adds "
            f"{seconds / eager[0]:.1f} eager runs (of {eager[0]:.2f} s), and {megabytes / eager[1]:.2f} times "
            f"their memory ({megabytes:.0f} MB, {eager[1]:.0f} MB)"
        )
