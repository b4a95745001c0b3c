"""What is kept of a run of the original, to hold the compiled model's run against."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import Call
from splitcheck.graph.execution.on_host import Outcome

_SAMPLED = 4096
_STEPS = nodes.packets(
    "round floor ceil trunc sign floor_divide remainder fmod frac heaviside fake_quantize_per_tensor_affine "
    "fake_quantize_per_channel_affine"
)
_NO_CHOICE = nodes.packets("isnan isinf isfinite isposinf isneginf view")


@dataclass(frozen=True)
class Sample:
    """Some of a tensor's values, spread over all of it."""

    shape: tuple[int, ...]
    values: Tensor

    @classmethod
    def of(cls, tensor: Tensor) -> "Sample":
        count = tensor.numel()
        at = torch.arange(count) if count <= _SAMPLED else torch.arange(_SAMPLED) * 2654435761 % count
        values = tensor.float() if tensor.element_size() == 1 and tensor.is_floating_point() else tensor
        return cls(tuple(tensor.shape), values.take(at).double())

    @property
    def size(self) -> float:
        """The root of the mean square."""
        return float(self.values.nan_to_num(0, 0, 0).square().mean().sqrt())


def peak(tensor: Tensor) -> float:
    """The largest magnitude. It is NaN or infinite if any value is."""
    low, high = tensor.aminmax() if tensor.numel() else (0.0, 0.0)
    return max(-float(low), float(high)) if not math.isnan(low) else math.nan


def is_choice(node: Node) -> bool:
    """Whether a small change in the node's floating-point input can flip its result, as in `argmax` or `round`."""
    if nodes.packet(node) in _NO_CHOICE or not any(nodes.is_float(source) for source in node.all_input_nodes):
        return False
    is_quantizer = "quantize" in nodes.op_name(node)
    return is_step(node) or is_quantizer or any("float" not in tensor.dtype for tensor in nodes.tensors(node))


def is_step(node: Node) -> bool:
    """Whether it rounds to whole numbers."""
    is_whole_cast = nodes.packet(node) in nodes.CASTS and nodes.dtype(node) != torch.bool and not nodes.is_float(node)
    return nodes.packet(node) in _STEPS or is_whole_cast or bool(node.kwargs.get("rounding_mode"))


@dataclass
class ReferenceRun:
    """One run of the original. A model in half precision runs widened to float32."""

    program: ExportedProgram
    inputs: list[Any]
    wide: torch.dtype | None
    forced: Mapping[int | None, bool] = field(default_factory=dict)
    """The branch that each `cond` is made to take, by its position in the program."""
    outcome: Outcome = field(default_factory=lambda: Outcome([], [], {}))
    samples: dict[Node, list[Sample]] = field(default_factory=dict)
    """Of each node that ran."""
    peaks: dict[Node, float] = field(default_factory=dict)
    """Kept only for a model in half precision."""
    choices: dict[Node, list[Tensor]] = field(default_factory=dict)
    habits: dict[Node, str] = field(default_factory=dict)
    """Nodes that met values for which TensorRT promises no result."""

    def steered(self, call: Call, position: int | None) -> Call:
        if call.target is torch.ops.higher_order.cond and position in self.forced:
            return replace(call, args=(self.forced[position], *call.args[1:]))
        return call

    def record(self, node: Node, result: Any) -> None:
        tensors = (leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor))
        leaves = [tensor for tensor in tensors if tensor.layout == torch.strided and not tensor.is_complex()]
        self.samples[node] = list(map(Sample.of, leaves))
        if self.wide and leaves and leaves[0].dtype == self.wide:
            self.peaks[node] = peak(leaves[0])
        if nodes.is_operator(node) and is_choice(node):
            is_kept = is_step(node) or len(leaves) == 1  # of a sort, the values move smoothly
            self.choices[node] = [leaf.clone() for leaf in leaves if is_kept or not leaf.is_floating_point()]
