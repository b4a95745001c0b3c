"""Fixes models, and runs the scripts that `fix` wrote: python -m tests.support.pasted RELEASE MODEL...

Each script runs in a process of its own, which has never seen the model, with torch's loader and the release's real
`compile()`. Only the build and the GPU are stood in for. For each model it prints, as JSON, the engines and PyTorch
segments that `fix` checked and those that the script gives, or "raises", and the seconds that both took.
"""

import gc
import itertools
import json
import multiprocessing
import runpy
import subprocess
import sys
import time
import traceback
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import torch
import torch._dynamo
import torch.export.passes

import splitcheck
from splitcheck.graph.moving import move_to_gpu
from splitcheck.toolchain.install.locate import locate
from splitcheck.toolchain.install.upstream import upstream
from splitcheck.toolchain.patches import complex_passes, host, no_gpu
from splitcheck.toolchain.patches.importing import load
from splitcheck.toolchain.quiet import quiet
from tests.support.reference import Unbuilt


def fixed_and_pasted(release, models):
    """What this program prints, from a new interpreter."""
    command = [sys.executable, "-m", "tests.support.pasted", release, *map(str, models)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def _fix(release, model):
    files = {"output": model.with_suffix(".fixed.pt2"), "script": model.with_suffix(".py")}
    fixed = splitcheck.fix(model, allow=["stft", "uint8-resize"], precision="float16", release=release, **files)
    fix = fixed.report.models[0].fix
    if fix.compile_error:
        return "raises"
    return [fix.with_settings.engines, fix.with_settings.torch_segments]


def _timed(function, *arguments):
    started = time.process_time()
    return function(*arguments), time.process_time() - started


def _run(script):
    with ExitStack() as stack:

        def move(program, device):
            move_to_gpu(program)
            stack.enter_context(no_gpu.lowering(program))
            stack.enter_context(complex_passes.complex_pass_on_host())
            return program

        stack.enter_context(quiet())
        stack.enter_context(host.any_host())
        stack.enter_context(mock.patch("torch.cuda.mem_get_info", lambda *_: (1, 1)))
        stack.enter_context(mock.patch("torch.export.passes.move_to_device_pass", move))
        stack.enter_context(mock.patch.object(upstream("dynamo._compiler"), "convert_module", Unbuilt))
        try:
            return _partition(runpy.run_path(script)["compiled"])
        except Exception:
            traceback.print_exc()
            return "raises"


def _partition(compiled):
    """The global partitioner makes no module of what it leaves in PyTorch, so a run of steps is one segment."""
    in_an_engine = []
    for node in compiled.graph.nodes:
        if node.op == "call_module" and node.target != "_guards_fn":
            in_an_engine.append(isinstance(compiled.get_submodule(node.target), Unbuilt))
        elif isinstance(node.target, torch._ops.OpOverload):
            in_an_engine.append(False)
    runs = [is_engine for is_engine, _ in itertools.groupby(in_an_engine)]
    return [in_an_engine.count(True), runs.count(False)]


def main(release, models):
    torch.set_num_threads(1)
    with quiet():
        load(locate(release))
    gc.freeze()  # Torch-TensorRT runs the collector often
    forking = multiprocessing.get_context("fork")
    with forking.Pool(1) as pool:
        checked = pool.starmap(_timed, [(_fix, release, model) for model in models])
    with forking.Pool(1, maxtasksperchild=1) as pool:
        ran = pool.starmap(_timed, [(_run, str(model.with_suffix(".py"))) for model in models], chunksize=1)
    outcomes = [
        {"checked": partition, "script": scripts_partition, "seconds": fixing + running}
        for (partition, fixing), (scripts_partition, running) in zip(checked, ran, strict=True)
    ]
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(sys.argv[1], list(map(Path, sys.argv[2:])))
