import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import Call
from splitcheck.graph.execution.difference import largest_finite
from splitcheck.graph.execution.swap_resize import as_on_cuda
from splitcheck.graph.resize.weights import POSITION_SLACK, cuda_taps
from splitcheck.stages.fix.rule import Declined, Expected, Form, Rule, finite_in_both, require_within

# Summing in another order costs a few units in the last place. A half-precision result may round the other way.
_TOLERANCE = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


def _offer(node: Node) -> Form | None:
    call = nodes.resize_call(node)
    dtype = nodes.dtype(node)
    if call is None or not call.antialias or dtype == torch.uint8:
        return None
    if not call.static or not call.axes:
        raise Declined("its size is dynamic, so its weights are not constants")
    if dtype not in _TOLERANCE:
        raise Declined(f"it works on {nodes.dtype_name(dtype)}; call .float() before it to get the float32 result")
    passes = []
    for dim in (3, 2):  # width first, as PyTorch does
        indices, weights, in_window = map(torch.from_numpy, cuda_taps(call.axes[dim - 2], call.mode).along(dim))
        passes.append((dim, indices.flatten().int(), weights, None if in_window.all() else ~in_window))
    return Form(_resized, (node.args[0], passes))


def _resized(image: Tensor, passes: list[tuple[int, Tensor, Tensor, Tensor | None]]) -> Tensor:
    image = image.float()
    for dim, indices, weights, outside in passes:
        windows = image.index_select(dim, indices).unflatten(dim, weights.shape[dim : dim + 2])
        if outside is not None:  # before the multiply, since infinity times zero is NaN
            windows = windows.masked_fill(outside, 0.0)
        image = (windows * weights).sum(dim + 1)
    return image


class _AsOnCuda(Expected):
    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self._on_cpu = self.result
        self.result = as_on_cuda(call.node, self._on_cpu, call.args[0])
        self.leaves = [self.result]

    def require(self, index: int, actual: Tensor) -> None:
        tolerance = _TOLERANCE[self.result.dtype]
        image = self.call.args[0]
        largest = largest_finite(image)
        require_within(tolerance * largest, self.result, actual, "the simulated CUDA kernel")
        call = nodes.resize_call(self.call.node)
        if call and any(axis.size_in == axis.size_out and axis.step != 1 for axis in call.axes or ()):
            return  # the CPU kernel copies such an axis, where the CUDA kernel heeds its scale
        tolerance += POSITION_SLACK * sum(image.shape[-2:])
        on_cpu, actual = finite_in_both(self._on_cpu, actual)  # the kernels' windows can differ by a pixel of no weight
        require_within(tolerance * largest, on_cpu, actual, "PyTorch's CPU kernel")


RULE = Rule(
    "resize",
    "gathers, multiplies and sums with the weights of PyTorch's CUDA kernel",
    "An antialiased bilinear or bicubic resize of a fixed size, at any tap count. The rewrite has no matrix product, "
    "which TensorRT may run in TF32.",
    "up to 1e-5 of the largest pixel in float32, and one rounding in half precision. As on CUDA, a value that is not "
    "finite may reach a pixel further than on the CPU",
    _offer,
    _AsOnCuda,
    speed_cost="several kernels in place of one",
)
