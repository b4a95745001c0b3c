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
from splitcheck.graph.attention_layouts import ATTENTION, dim_order
from splitcheck.graph.cuda_kernels import HALVES, computed_in, is_on_gpu, lacks_cuda_kernel, why_no_kernel
from splitcheck.graph.execution.cpu_kernels import Call
from splitcheck.toolchain.install.hooks import original
from splitcheck.toolchain.install.upstream import upstream
from splitcheck.toolchain.patches.scoped import replaced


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


@contextmanager
def folding_on_host() -> Iterator[None]:
    """Constant folding runs operators for real, with the kernels of whatever device they name."""
    folder = original(upstream("dynamo.lowering.passes.constant_folding"), "_TorchTensorRTConstantFolder")
    run = original(folder, "run_node")

    def run_node(self: Any, node: Node) -> Any:
        self.node_at_work = node
        return run(self, node)

    def call_function(self: Any, target: Any, args: Any, kwargs: Any) -> Any:
        if target in self.quantization_ops:  # their results are thrown away, and some run only on a GPU
            return self.unknown_value
        node = self.node_at_work
        args, kwargs = tree_map_only(torch.device, lambda _: nodes.HOST, (args, kwargs))
        if is_on_gpu(node) and lacks_cuda_kernel(node):
            raise NotImplementedError(why_no_kernel(node))
        if is_on_gpu(node) and computed_in(node) in HALVES:  # the CPU lacks some of these kernels
            return Call(node, target, args, kwargs).run()
        return target(*args, **kwargs)

    with replaced(folder, "run_node", run_node), replaced(folder, "call_function", call_function):
        yield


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
            return torch.empty_permuted(shape, dim_order(like), dtype=query.dtype, device=query.device)

    return replaced(torch._subclasses.FakeTensorMode, "dispatch", dispatch_attention)


def _layouts(tensors: Iterable[torch.Tensor]) -> str:
    return str([(tuple(tensor.shape), tensor.stride(), tensor.dtype) for tensor in tensors])
