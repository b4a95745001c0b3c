"""Whether PyTorch can run a step on a GPU, asked without one.

The dispatcher says which operators have a CUDA kernel. The types that a kernel takes are in `cuda_types.json`, which
`.ci/cuda_types.py` reads from torch's operator tests.
"""

import enum
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch.fx import Node

from splitcheck.core.releases import minor
from splitcheck.graph import nodes, packages
from splitcheck.graph.operator_kinds import is_cast, is_move, is_pointwise

HALVES = (torch.float16, torch.bfloat16)
_TABLE = json.loads(Path(__file__).with_name("cuda_types.json").read_text("utf-8"))
_TYPES = {name: group for group in _TABLE["types"] for name in group["operators"].split()}
_LISTED_AS = {
    "_upsample_bicubic2d_aa": "_upsample_bilinear2d_aa", "_upsample_nearest_exact3d": "upsample_nearest3d",
    "_native_batch_norm_legit_no_training": "native_batch_norm", "_native_batch_norm_legit_functional": "batch_norm",
    "_scaled_dot_product_efficient_attention": "_efficient_attention_forward", "_fused_rms_norm": "rms_norm",
    "_scaled_dot_product_flash_attention": "_flash_attention_forward", "_embedding_bag": "embedding_bag",
    "_scaled_dot_product_cudnn_attention": "_flash_attention_forward", "_convolution": "convolution",
    "grid_sampler": "grid_sampler_2d", "col2im": "im2col", "native_dropout": "dropout", "rand": "rand_like",
    "log_sigmoid": "log_sigmoid_forward", "unique_dim": "_unique2", "_unique": "_unique2", "_unsafe_index": "index",
    "_unsafe_index_put": "index_put", "__and__": "bitwise_and", "__or__": "bitwise_or", "__xor__": "bitwise_xor",
    "__lshift__": "bitwise_left_shift", "__rshift__": "bitwise_right_shift", "_logcumsumexp": "logcumsumexp",
    "unique_dim_consecutive": "unique_consecutive", "_batch_norm_no_update": "batch_norm",
    "nll_loss2d_forward": "nll_loss", "affine_grid_generator": "bmm", "embedding": "index_select",
}  # fmt: skip
"""Operators that the tests reach only under another name, or whose kernel is made from the same template."""
_GAINED_HALVES = ("angle", "polar", "sparse_sampled_addmm")
"""The table of torch 2.9 lists no half precision for these."""
_FOR_ANY_TYPE = nodes.packets(
    "copy copy_ lift_fresh_copy _local_scalar_dense sym_size sym_numel sym_stride _assert_async "
    "_assert_tensor_metadata narrow_copy _linalg_check_errors _pack_padded_sequence _is_all_true _is_any_true randperm"
)
_COMPOSITE = ("CompositeImplicitAutograd", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
_KEYS = ("CPU", "CUDA", *_COMPOSITE)


class Kernel(enum.Enum):
    EXISTS = enum.auto()
    MISSING = enum.auto()
    UNKNOWN = enum.auto()


def cuda_kernel(node: Node, dtype: torch.dtype | None = None) -> Kernel:
    """Whether CUDA has a kernel for the node in `dtype`, which by default is the type that it computes in now."""
    dtype = dtype or computed_in(node)
    if any(is_for_the_cpu_alone(inner.overloadpacket) for inner in _own_operators_inside(node)):
        return Kernel.MISSING
    is_kernel = isinstance(node.target, torch._ops.OpOverload) and node.target.namespace != "prims"
    if not is_kernel or dtype is None or is_move(node) or is_cast(node) or nodes.packet(node) in _FOR_ANY_TYPE:
        return Kernel.EXISTS
    if packages.module_of(nodes.op_name(node)):  # a CPU-only build of one says nothing about that on the GPU host
        is_in_doubt = dtype == torch.bfloat16 and nodes.op_name(node).startswith("torchvision.")
        return Kernel.UNKNOWN if is_in_doubt else Kernel.EXISTS
    if _is_cpu_only(node):
        return Kernel.MISSING
    if nodes.op_name(node).startswith("aten."):
        return _as_listed(nodes.packet(node).__name__, dtype)
    return Kernel.UNKNOWN if dtype in HALVES else Kernel.EXISTS  # its author wrote it for the types that it is given


def lacks_cuda_kernel(node: Node) -> bool:
    return cuda_kernel(node) is Kernel.MISSING


def why_no_kernel(node: Node) -> str:
    name = next(iter(nodes.wrapped_operators(node)), nodes.op_name(node))
    return f"{name} has no CUDA kernel for {nodes.dtype_name(computed_in(node))}"


def unknown_kernels(steps: Iterable[Node]) -> dict[Node, str]:
    """Those of the steps in PyTorch that only a GPU could vouch for, each with the reason."""
    inner = (step for node in steps for step in nodes.with_inside(node))
    return {
        step: f"torch's tables do not say whether its CUDA kernel takes {nodes.dtype_name(computed_in(step))}"
        for step in inner
        if cuda_kernel(step) is Kernel.UNKNOWN
    }


def is_on_gpu(node: Node) -> bool:
    return any(tensor.is_cuda for tensor in nodes.results(node))


def computed_in(node: Node) -> torch.dtype | None:
    """The type that picks the node's kernel. None where it handles no tensor."""
    read = [nodes.value(source) for source in node.all_input_nodes]
    if _casts_first(node):
        read = []
    if is_pointwise(node) or not any(isinstance(value, torch.Tensor) for value in read):
        read.append(nodes.value(node))
    tensors = nodes.results(*read)
    if not tensors:
        return None
    if is_pointwise(node):
        deciding = [tensor for tensor in tensors if tensor.ndim] or tensors
        return max((tensor.dtype for tensor in deciding), key=_promotion_rank)
    return tensors[0].dtype


def _casts_first(node: Node) -> bool:
    """An operator that takes a `dtype`, as `cumsum` does, computes in the type of its result, given or not."""
    return nodes.op_name(node).startswith("aten.") and "dtype" in nodes.arguments(node)


def _promotion_rank(dtype: torch.dtype) -> tuple[bool, bool, int, bool]:
    return dtype.is_complex, dtype.is_floating_point, dtype.itemsize, dtype != torch.bool


def _as_listed(name: str, dtype: torch.dtype) -> Kernel:
    listed = _TYPES.get(_LISTED_AS.get(name, name.removesuffix("_")), {"has": "", "lacks": ""})
    if nodes.dtype_name(dtype) in listed["lacks"].split():
        return Kernel.MISSING
    depends_on_sizes = "fft" in name or name == "stft"
    may_be_too_new = name in _GAINED_HALVES and minor(torch.__version__) < minor(_TABLE["torch"])
    if dtype in HALVES and (depends_on_sizes or may_be_too_new):
        return Kernel.UNKNOWN
    if nodes.dtype_name(dtype) in listed["has"].split() or dtype == torch.float32:
        return Kernel.EXISTS
    return Kernel.UNKNOWN


def _own_operators_inside(node: Node) -> list[Any]:
    """Lowering wraps a user's operator that works in place."""
    return [inner for inner in nodes.wrapped_operators(node) if not packages.module_of(str(inner))]


def _is_cpu_only(node: Node) -> bool:
    if nodes.op_name(node).startswith("aten.") and not torch.backends.cuda.is_built():  # it registers no CUDA kernel
        return nodes.packet(node).__name__ in _TABLE["cpu_only"].split()
    return is_for_the_cpu_alone(nodes.packet(node))


def is_for_the_cpu_alone(packet: Any) -> bool:
    """An overload with no kernel of its own, such as a resize's `vec`, calls one of the others."""
    names = [getattr(packet, overload).name() for overload in packet.overloads()]
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    keys = [{key for key in _KEYS if has_kernel(name, key)} for name in names if torch._C._dispatch_has_kernel(name)]
    return {"CPU"} in keys and not any("CUDA" in served for served in keys)
