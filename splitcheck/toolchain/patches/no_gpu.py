"""Lowering a graph that names a GPU, with its weights on the host and no GPU present.

The graph keeps its devices: relabelling them would hide real `.cpu()` steps and CUDA-only lowering.
"""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorConverter
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._pytree import tree_map_only

from splitcheck.graph import nodes
from splitcheck.toolchain.install.hooks import original
from splitcheck.toolchain.install.upstream import upstream
from splitcheck.toolchain.patches.scoped import replaced

ATTENTION = nodes.aten.scaled_dot_product_attention.default


@contextmanager
def lowering(program: ExportedProgram) -> Iterator[None]:
    held = program.state_dict | program.constants
    placeholders = zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
    with ExitStack() as stack:
        stack.enter_context(replaced(torch.cuda, "mem_get_info", lambda *_: (1, 1)))  # compile() asks only to warn
        stack.enter_context(weights_as_recorded((held.get(spec.target or ""), node) for spec, node in placeholders))
        if not any(storage(weight) and weight.is_cuda for weight in held.values()):  # a live program may be on a GPU
            stack.enter_context(folding_on_host())
        stack.enter_context(attention_strides_as_recorded(program.graph_module))
        yield


def weights_as_recorded(weights: Iterable[tuple[Any, Node]]) -> AbstractContextManager[None]:
    """Tracing makes a fake tensor of each weight, which must be on the device of the weight's node."""
    devices = {
        storage(real): nodes.value(node).device
        for weight, node in weights
        for real in _plain_parts(weight)
        if isinstance(nodes.value(node), torch.Tensor) and nodes.value(node).device != real.device
    }
    convert = original(FakeTensorConverter, "from_real_tensor")

    def from_real_tensor(self: Any, mode: Any, real: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        fake = convert(self, mode, real, *args, **kwargs)
        if devices and (device := devices.get(storage(real))):
            fake.fake_device = device
        return fake

    return replaced(FakeTensorConverter, "from_real_tensor", from_real_tensor)


def _plain_parts(weight: Any) -> list[torch.Tensor]:
    """The weight itself, or the tensors inside a quantized one."""
    if is_traceable_wrapper_subclass(weight):
        return [part for name in weight.__tensor_flatten__()[0] for part in _plain_parts(getattr(weight, name))]
    return [weight] if storage(weight) else []


def host_weights_as_recorded(module: GraphModule) -> AbstractContextManager[None]:
    attributes = module.graph.find_nodes(op="get_attr")
    return weights_as_recorded((nodes.attribute(module, node), node) for node in attributes)


def storage(value: Any) -> int | None:
    """Identifies a real tensor's memory, which its views and parameter wrappers share."""
    is_plain = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided
    if not is_plain:
        return None
    return int(value.untyped_storage()._cdata)


def folding_on_host() -> AbstractContextManager[None]:
    """Constant folding runs operators for real, on whatever device they name."""
    folder = original(upstream("dynamo.lowering.passes.constant_folding"), "_TorchTensorRTConstantFolder")

    def call_function(self: Any, target: Any, args: Any, kwargs: Any) -> Any:
        if target in self.quantization_ops:  # their results are thrown away, and some run only on a GPU
            return self.unknown_value
        args, kwargs = tree_map_only(torch.device, lambda _: nodes.HOST, (args, kwargs))
        return target(*args, **kwargs)

    return replaced(folder, "call_function", call_function)


def attention_strides_as_recorded(module: GraphModule) -> AbstractContextManager[None]:
    """The layout of attention's output depends on the kernel that the GPU picks, and later views rely on it."""
    recorded = {
        _layouts(map(nodes.value, node.args[:3])): nodes.value(node)
        for node in nodes.walk(module)
        if node.target is ATTENTION
    }
    dispatch = original(torch._subclasses.FakeTensorMode, "dispatch")

    def dispatch_attention(mode: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not ATTENTION or not isinstance(args[0], FakeTensor) or args[0].device.type != "cuda":
            return dispatch(mode, func, types, args, kwargs)
        query, _, values = args[:3]
        like = recorded.get(_layouts(args[:3]), query)
        shape = (*like.shape[:-1], values.shape[-1])
        with mode:
            return torch.empty_permuted(shape, _dim_order(like), dtype=query.dtype, device=query.device)

    return replaced(torch._subclasses.FakeTensorMode, "dispatch", dispatch_attention)


def _layouts(tensors: Iterable[torch.Tensor]) -> str:
    return str([(tuple(tensor.shape), tensor.stride(), tensor.dtype) for tensor in tensors])


def _dim_order(tensor: torch.Tensor) -> list[int]:
    """Dimensions from the outermost in memory to the innermost."""
    strides = [nodes.exported_size(stride) for stride in tensor.stride()]
    if not all(strides):  # broadcast, or dependent on the data
        return list(range(tensor.ndim))
    return sorted(range(tensor.ndim), key=lambda dim: -(strides[dim] or 0))
