"""Each release's own `compile()`, with only the build replaced: python -m tests.support.own_compile TIMED FILE...

For each release it prints, as JSON, the engines and the operators left in PyTorch for each FILE. Of splitcheck that
uses the import alone. It also prints how far `time`, with simulated engines, finds TIMED from eager PyTorch.
"""

import json
import multiprocessing
import sys
from dataclasses import replace

import torch
import torch._dynamo

from splitcheck import api
from splitcheck.core.releases import LAST_PATCH, NEWEST
from splitcheck.toolchain.install.locate import locate
from splitcheck.toolchain.patches.importing import load
from tests.support.no_device import no_device
from tests.support.reference import compiled_partition

TIMED, *FILES = sys.argv[1:]


def partition(path):
    try:
        return compiled_partition(path, min_block_size=1)
    except Exception:
        return "raises"


def answers(release, target):
    torch.set_num_threads(1)
    load(replace(locate(release), target=target))
    asked = {"releases": release, "targets": target, "policies": "stock", "settings": {"min_block_size": 1}}
    with no_device():
        timed = api._run(TIMED, asked | {"time": True, "rounds": 6, "warmup": 1, "advice": "none"})
        return {
            "release": release,
            "partitions": {path: partition(path) for path in FILES if target == "standard"},
            "timing_error": timed.models[0].results[0].timing.against_eager.max_error,
        }


if __name__ == "__main__":
    toolchains = [*((release, "standard") for release in LAST_PATCH.values()), (NEWEST, "rtx")]
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        print(json.dumps(pool.starmap(answers, toolchains, chunksize=1)))
