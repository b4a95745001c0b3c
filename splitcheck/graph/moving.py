"""A CPU export as torch's `move_to_device_pass` leaves it, on a machine that may have no GPU."""

from typing import Any, cast

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils._pytree import tree_map_only

from splitcheck.core.releases import minor
from splitcheck.graph import nodes, packages
from splitcheck.graph.operator_kinds import is_product

FIRST_GPU = torch.device("cuda", 0)
_KEYS_THAT_SERVE_CUDA = ("CUDA", "CompositeImplicitAutograd", "CompositeExplicitAutograd")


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


def lacks_cuda_kernel(node: Node) -> bool:
    """Whether PyTorch is known to run the node on the CPU alone."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return False
    if nodes.resize_call(node) or is_product(node):
        dtype = nodes.dtype(node)
        return dtype is not None and not (dtype.is_floating_point or dtype.is_complex)
    if node.target.namespace in ("aten", "prims") or packages.module_of(nodes.op_name(node)):
        return False  # a CPU-only build of such a package says nothing about the one on the GPU host
    has_kernel = {
        key: torch._C._dispatch_has_kernel_for_dispatch_key(node.target.name(), key)
        for key in ("CPU", *_KEYS_THAT_SERVE_CUDA)
    }
    return has_kernel["CPU"] and not any(has_kernel[key] for key in _KEYS_THAT_SERVE_CUDA)
