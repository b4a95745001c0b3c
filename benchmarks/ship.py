"""Each setting that a recipe can hold, through each route, on each release: python -m benchmarks.ship

The model is in float16, as `fix` writes it. It prints each route that fails, and exits 1 on an error.
"""

import gc
import multiprocessing
import sys
from collections import Counter
from typing import Any

import torch
import torch._dynamo
from torch import nn

import splitcheck
from splitcheck.core.jobs import ROUTES
from splitcheck.core.releases import LAST_PATCH
from splitcheck.graph.typed import typed
from splitcheck.toolchain.install.locate import locate
from splitcheck.toolchain.install.settings import signature
from splitcheck.toolchain.patches.importing import load
from splitcheck.toolchain.quiet import quiet

SETTINGS: list[dict[str, Any]] = [
    {"min_block_size": 2},
    {"truncate_double": True},
    {"decompose_attention": True},
    {"attn_bias_is_causal": False},
    {"use_fast_partitioner": False},
    {"torch_executed_ops": ["aten.relu.default"]},
    {"use_fp32_acc": True},
    {"disable_tf32": True},
    {"require_full_compilation": False},
    {"lift_mutable_buffers": True},
    {"use_explicit_typing": True},
]


def outcomes(release: str) -> Counter[str]:
    torch.set_num_threads(1)
    net = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 2)).eval()
    program = torch.export.export(net, (torch.rand(2, 8),), dynamic_shapes=({0: torch.export.Dim("batch", max=8)},))
    with quiet():
        load(locate(release))
    gc.freeze()  # Torch-TensorRT runs the collector often
    program, _ = typed(program, torch.float16, ())
    known = signature(locate(release))
    found: Counter[str] = Counter()
    for settings in SETTINGS:
        if not settings.keys() <= known.keys():
            continue
        name = list(settings)[-1]
        try:
            report = splitcheck.audit(
                program, "stock", settings=settings, ship_as=ROUTES, releases=release, device="cuda"
            )
        except splitcheck.SplitcheckError as error:
            print(f"{release} {name}: ERROR {error}", flush=True)
            found["error"] += 1
            continue
        for route in report.models[0].results[0].shipping:
            found[route.verdict] += 1
            if route.verdict == "fails":
                print(f"{release} {name} {route.route}: {route.message}", flush=True)
    return found


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        total = sum(pool.map(outcomes, LAST_PATCH.values(), chunksize=1), Counter[str]())
    print(dict(total))
    sys.exit(bool(total["error"]))
