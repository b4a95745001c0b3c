"""Lets `time` run through the real `compile()` with simulated engines. Only CUDA's waits and counters are left out."""

from contextlib import ExitStack, contextmanager
from unittest import mock

import torch

from splitcheck.toolchain import on_gpu
from splitcheck.toolchain.engine import Engine
from splitcheck.toolchain.install.upstream import upstream
from splitcheck.toolchain.networks.network import Network


class Simulated(Engine):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.network = Network(self)

    def forward(self, *inputs):
        outputs = self.network.simulate(*inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


@contextmanager
def device_answered():
    answers = {"device_count": 1, "current_device": 0, "get_device_name": "no device", "mem_get_info": (1, 1)}
    answers |= {"get_device_capability": (8, 9)}
    idle = "set_device synchronize reset_peak_memory_stats memory_allocated max_memory_allocated"
    with ExitStack() as stack:
        for name, answer in (dict.fromkeys(idle.split(), 0) | answers).items():
            stack.enter_context(mock.patch.object(torch.cuda, name, lambda *_, answer=answer: answer))
        yield


@contextmanager
def no_device():
    with device_answered(), ExitStack() as stack:
        for owner, name, value in [
            (torch.fx.GraphModule, "to", lambda module, *_: module),
            (on_gpu, "require_gpu", lambda toolchain: None),
            (on_gpu, "move_to_device_pass", lambda program, device: program),
            (torch.export.passes, "move_to_device_pass", lambda program, device: program),
            (upstream("dynamo._compiler"), "convert_module", Simulated),
        ]:
            stack.enter_context(mock.patch.object(owner, name, value))
        yield
