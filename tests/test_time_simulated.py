"""`time` through the real `compile()`, with simulated engines. Only CUDA's clock and counters are left out."""

import itertools

import pytest
import torch

from splitcheck.toolchain import machine, on_gpu
from splitcheck.toolchain.engine import Engine
from splitcheck.toolchain.networks import Network
from splitcheck.toolchain.upstream import upstream
from tests.support.models import export

pytest.importorskip("tensorrt_rtx")
pytestmark = pytest.mark.skipif(not machine.missing_to_run_engines(), reason="this machine can time real engines")


class Simulated(Engine):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.network = Network(self)

    def forward(self, *inputs):
        outputs = self.network.simulate(*inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


class Event:
    ticks = itertools.count()

    def __init__(self, enable_timing):
        pass

    def record(self):
        self.at = next(self.ticks)

    def elapsed_time(self, end):
        return 100.0 * (end.at - self.at)


@pytest.fixture(autouse=True)
def no_device(monkeypatch):
    answers = {"device_count": 1, "current_device": 0, "get_device_name": "no device", "mem_get_info": (1, 1)}
    idle = "set_device synchronize reset_peak_memory_stats memory_allocated max_memory_allocated"
    for name, answer in (dict.fromkeys(idle.split(), 0) | answers).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(machine, "require_gpu", lambda: None)
    monkeypatch.setattr(on_gpu, "move_to_device_pass", lambda program, device: program)
    monkeypatch.setattr(on_gpu, "_activation_bytes", lambda module: 0)
    monkeypatch.setattr(upstream("dynamo._compiler"), "convert_module", Simulated)


TIME = ("--min-block-size", 1, "--rounds", 6, "--warmup", 1, "--format", "json")


def test_split_and_fused_both_run_and_match_eager(pt2, cli):
    run = cli("time", pt2("cast_in_branch"), "--policy", "stock,default", "--max-error", 1e-6, *TIME)
    split, fused = run.model["results"]
    assert (run.code, split["torch_segments"], fused["torch_segments"]) == (0, 1, 0)
    assert [each["over"] for each in fused["timing"]["speedups"]] == ["stock", "eager"]


def test_an_engine_that_computes_something_else_fails_max_error(cli):
    program = export(lambda x, i, j: x[i, j] * 2, torch.arange(12.0).view(3, 4), torch.tensor([1]), torch.tensor([-1]))
    torch.export.save(program, "model.pt2")
    run = cli("time", "model.pt2", "--policy", "stock", "--max-error", 1, *TIME)
    assert (run.code, run.model["results"][0]["timing"]["against_eager"]["max_error"]) == (1, 8)
