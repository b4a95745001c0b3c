"""`time` through the real `compile()`, with simulated engines."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from splitcheck.errors import SplitcheckError
from splitcheck.toolchain import on_gpu
from splitcheck.toolchain.install import fetch, machine
from tests.support.models import export
from tests.support.no_device import no_device

pytest.importorskip("tensorrt_rtx")
pytestmark = pytest.mark.skipif(machine.has_gpu(), reason="this machine can time real engines")


@pytest.fixture
def simulated():
    with no_device():
        yield


TIME = ("--min-block-size", 1, "--rounds", 6, "--warmup", 1, "--format", "json")


def test_split_and_fused_both_run_and_match_eager(pt2, cli, simulated):
    run = cli("time", pt2("cast_in_branch"), "--policy", "stock,default", "--max-error", 1e-6, *TIME)
    split, fused = run.model["results"]
    assert run.code == 0
    assert run.model["device"] == "cuda"
    assert split["torch_segments"] == 1
    assert fused["torch_segments"] == 0
    assert [speedup["over"] for speedup in fused["timing"]["speedups"]] == ["stock", "eager"]


def test_an_engine_that_computes_something_else_fails_max_error(cli, simulated):
    program = export(lambda x, i, j: x[i, j] * 2, torch.arange(12.0).view(3, 4), torch.tensor([1]), torch.tensor([-1]))
    torch.export.save(program, "model.pt2")
    run = cli("time", "model.pt2", "--policy", "stock", "--max-error", 1, *TIME)
    assert run.code == 1
    assert run.model["results"][0]["timing"]["against_eager"]["max_error"] == 8


def test_what_a_gpu_host_can_time(monkeypatch):
    monkeypatch.setattr(machine, "has_gpu", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (8, 9))
    rtx = replace(fetch.fetched("2.15.0"), target="rtx", named=True)
    on_gpu.require_gpu(rtx)
    for toolchain, says in [
        (replace(rtx, target="rtx-turing"), "as --target rtx does"),
        (replace(rtx, target="standard"), "pip install tensorrt"),
        (replace(fetch.fetched("2.12.1"), target="rtx"), "pip install torch-tensorrt-rtx==2.12.1"),
    ]:
        with pytest.raises(SplitcheckError, match=says):
            on_gpu.require_gpu(toolchain)


def test_a_tensorrt_that_the_release_is_not_made_for_is_refused(monkeypatch):
    toolchain = fetch.fetched("2.15.0")
    tensorrt = SimpleNamespace(__version__=toolchain.declared("__tensorrt_version__"))
    monkeypatch.setattr(machine, "has_gpu", lambda: True)
    monkeypatch.setattr(machine, "bindings", lambda name: tensorrt)
    on_gpu.require_gpu(toolchain)
    tensorrt.__version__ = "10.3.0"
    with pytest.raises(SplitcheckError, match=r"is made for TensorRT 11\.\d+, and this is 10\.3\.0"):
        on_gpu.require_gpu(toolchain)
