"""Each release's own `compile()`, with only the build replaced: python -m tests.support.own_compile FILE...

It prints the engines and the operators left in PyTorch as JSON, by release and file. Of splitcheck it uses the import.
"""

import json
import multiprocessing
import sys
from unittest import mock

import torch
import torch._dynamo

from splitcheck.releases import LAST_PATCH
from splitcheck.toolchain.importing import load
from splitcheck.toolchain.locate import locate
from tests.support.reference import compiled_partition


def answer(path):
    try:
        return compiled_partition(path, min_block_size=1)
    except Exception:
        return "raises"


def answers(release):
    load(locate(release))
    with (
        mock.patch.multiple(torch.cuda, get_device_capability=lambda: (8, 9), current_device=lambda: 0),
        mock.patch.object(torch.fx.GraphModule, "to"),
    ):
        return release, {path: answer(path) for path in sys.argv[1:]}


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        print(json.dumps(dict(pool.map(answers, LAST_PATCH.values(), chunksize=1))))
