"""`verify` against an audit, in time and memory: python -m benchmarks.verify"""

import tempfile
from pathlib import Path

import torch
import torchvision

from benchmarks import zoo
from benchmarks.speed import SPLITCHECK, medians


def resnet50() -> torch.export.ExportedProgram:
    return zoo.export(torchvision.models.resnet50(), lambda net, x: net(x), torch.rand(1, 3, 224, 224))


if __name__ == "__main__":
    for make in (zoo.gpt2, resnet50):
        with tempfile.TemporaryDirectory() as scratch:
            torch.export.save(make(), path := Path(scratch, "model.pt2"))
            weights = path.stat().st_size / 2**20
            audit, verify = medians((*SPLITCHECK, path), (*SPLITCHECK, "verify", path))
        print(
            f"{make.__name__}: {verify[0] / audit[0]:.2f} times the time ({verify[0]:.1f} s, {audit[0]:.1f} s), and "
            f"{(verify[1] - audit[1]) / weights:.2f} of the weights more ({verify[1]:.0f} MB, {audit[1]:.0f} MB)"
        )
