"""A CPU export as torch's `move_to_device_pass` leaves it, on a machine that may have no GPU."""

from typing import Any, cast

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.export import ExportedProgram
from torch.utils._pytree import tree_map_only

from splitcheck.core.releases import minor
from splitcheck.graph import nodes

FIRST_GPU = torch.device("cuda", 0)


def move_to_gpu(program: ExportedProgram) -> None:
    """Changes a copy of a program. Its graph then names the GPU, while its weights stay on the host."""
    keeps_gradients = not autograd_needs_a_gpu()

    def on_gpu(tensor: FakeTensor) -> FakeTensor:
        if tensor.layout != torch.strided:
            with tensor.fake_mode:
                sparse: Any = tensor.clone()
            sparse.fake_device = FIRST_GPU
            return cast(FakeTensor, sparse)
        meta = torch.empty(0, dtype=tensor.dtype, device="meta")
        meta.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
        return FakeTensor(tensor.fake_mode, meta.requires_grad_(tensor.requires_grad and keeps_gradients), FIRST_GPU)

    for node in nodes.walk(program.graph_module):
        if "device" in node.kwargs:
            node.update_kwarg("device", FIRST_GPU)
        if node.target is nodes.aten.to.device:
            node.update_arg(1, FIRST_GPU)
        if "val" in node.meta:
            node.meta["val"] = tree_map_only(FakeTensor, on_gpu, node.meta["val"])
    nodes.recompile(program.graph_module)
    if program.example_inputs:
        program._example_inputs = nodes.as_call(program, list(map(nodes.value, nodes.user_inputs(program))))
    if not keeps_gradients:
        program._state_dict = {name: _without_gradient(weight) for name, weight in program.state_dict.items()}


def _without_gradient(weight: Any) -> Any:
    if isinstance(weight, torch.nn.Parameter):
        return torch.nn.Parameter(weight.detach(), False)
    return weight


def autograd_needs_a_gpu() -> bool:
    """Autograd asks for a CUDA stream even for a fake weight. With no GPU, that takes a CUDA build of torch 2.14."""
    has_stand_in = torch.backends.cuda.is_built() and minor(torch.__version__) >= (2, 14)
    return not has_stand_in and not torch.cuda.is_available()
