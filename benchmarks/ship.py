"""`--ship-as saved` on public architectures, as CUDA exports: python -m benchmarks.ship [NAME ...]"""

import sys
import tempfile
from pathlib import Path

import torch

from benchmarks import zoo
from benchmarks.real_models import run
from tests.support.archives import labelled_cuda

if __name__ == "__main__":
    for name in sys.argv[1:] or zoo.MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            torch.manual_seed(0)
            torch.export.save(zoo.MODELS[name](), cpu := Path(scratch, "cpu.pt2"))
            cuda = labelled_cuda(cpu, Path(scratch, "cuda.pt2"))
            model = run(cuda, "--policy", "stock", "--advice", "none", "--ship-as", "saved")
        for found in model["results"][0]["shipping"] if model["results"] else ():
            ways_out = [way["type_this"] for way in found["ways_out"]]
            print(f"{name}: {found['verdict']}: {found['message']} {ways_out or ''}", flush=True)
        if model["error"]:
            print(f"{name}: {model['error']}", flush=True)
