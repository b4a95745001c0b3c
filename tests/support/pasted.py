"""Fixes models, and runs the scripts that `fix` wrote: python -m tests.support.pasted RELEASE MODEL...

Each script runs in a process of its own, which has never seen the model, with torch's loader and the release's real
`compile()`. Only the build and the GPU are stood in for. For each model it prints, as JSON, the engines and PyTorch
segments that `fix` checked, and those that the script gives, or its error.
"""

import gc
import json
import multiprocessing
import runpy
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import torch
import torch._dynamo
import torch.export.passes

import splitcheck
from splitcheck.graph.moving import move_to_gpu
from splitcheck.toolchain.install.hooks import Hook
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


def _fix(release, models):
    precision = "float16" if Hook.AUTOCAST.is_in(release) else None
    checked = []
    for model in map(Path, models):
        files = {"output": model.with_suffix(".fixed.pt2"), "script": model.with_suffix(".py")}
        fixed = splitcheck.fix(model, allow=["stft", "uint8-resize"], precision=precision, release=release, **files)
        fix = fixed.report.models[0].fix
        checked.append(fix.compile_error or [fix.with_settings.engines, fix.with_settings.torch_segments])
    return checked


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
        except Exception as error:
            return repr(error)


def _partition(compiled):
    calls = [node for node in compiled.graph.nodes if node.op == "call_module" and node.target != "_guards_fn"]
    engines = sum(isinstance(compiled.get_submodule(node.target), Unbuilt) for node in calls)
    if not calls:
        return [0, 1]
    return [engines, len(calls) - engines]


if __name__ == "__main__":
    release, *models = sys.argv[1:]
    torch.set_num_threads(1)
    with quiet():
        load(locate(release))
    gc.freeze()  # Torch-TensorRT runs the collector often
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        checked = pool.apply(_fix, (release, models))
        ran = pool.map(_run, [str(Path(model).with_suffix(".py")) for model in models], chunksize=1)
    print(json.dumps([{"checked": first, "script": second} for first, second in zip(checked, ran, strict=True)]))
