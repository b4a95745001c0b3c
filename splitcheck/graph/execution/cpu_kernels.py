"""One operator on the CPU, giving what it would give on the device that it was exported on."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_aggregate
from torch.utils._pytree import tree_leaves, tree_map_only

from splitcheck.errors import SplitcheckError, brief, raise_if_out_of_resources
from splitcheck.graph import nodes
from splitcheck.graph.cuda_kernels import HALVES
from splitcheck.graph.nodes import aten
from splitcheck.graph.operator_kinds import FUSED_ATTENTION, NMS, PRODUCTS

_SUMMED_IN_FLOAT32 = PRODUCTS | nodes.packets("prelu grid_sampler grid_sampler_2d grid_sampler_3d")
"""In half precision a GPU computes these in float32, and a CPU is slow. `autocast` narrows their inputs."""
_LACKS_HALF = re.compile(r"(not implemented|[Uu]nsupported|not support).*(Half|BFloat16)")
_UNINITIALISED = nodes.packets("empty empty_like empty_strided empty_permuted new_empty new_empty_strided")
_POOLS_OF_REGIONS = {f"torchvision.{name}.default" for name in ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool")}


class CannotRun(SplitcheckError):
    """An operator's kernel has raised."""

    def __init__(self, node: Node, error: Exception) -> None:
        super().__init__(brief(error))
        self.node = node
        self.lacks_kernel = isinstance(error, NotImplementedError) or "not implemented" in str(error)
        """The CPU has none, which says nothing about a GPU."""


@dataclass(frozen=True)
class Call:
    """One node of a graph, with the values of its arguments."""

    node: Node
    target: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    wide: torch.dtype | None = None
    """A floating-point type to compute in, wherever the graph has a narrower one."""

    def run(self) -> Any:
        try:
            return self._result()
        except SplitcheckError:
            raise
        except Exception as error:
            raise_if_out_of_resources(error)
            if nodes.branches(self.node):  # the kernels inside raise `CannotRun`, so this is an observer's error
                raise
            raise CannotRun(self.node, error) from error

    def _result(self) -> Any:
        if is_seeded(self.node):
            torch.default_generator.manual_seed(0)  # two runs of a model must draw the same numbers
        if self.wide:
            return self._widened(self.wide)
        is_summed = nodes.packet(self.node) in _SUMMED_IN_FLOAT32 or nodes.resize_call(self.node)
        takes_any_floats_on_cuda = nodes.op_name(self.node) == NMS
        if is_summed or takes_any_floats_on_cuda or self._is_widened_by_autocast():
            return self._in_float32()
        try:
            return self._kernel(*self.args, **self.kwargs)
        except RuntimeError as error:  # many CPU kernels lack half precision
            if not isinstance(error, NotImplementedError) and not _LACKS_HALF.search(str(error)):
                raise
            return self._in_float32()

    def _widened(self, wide: torch.dtype) -> Any:
        if self.target is aten.view.dtype or (is_seeded(self.node) and nodes.packet(self.node) not in PRODUCTS):
            # Bits, and the numbers that are drawn, depend on the type.
            args = tuple(map(_as_recorded, self.node.args, self.args))
            result = widened(replace(self, args=args, wide=None).run(), wide)
            if nodes.packet(self.node).__name__.endswith("_"):
                return self.args[0].copy_(result)
            return result
        result = self._kernel(*widened(self.args, wide), **widened(self.kwargs, wide))
        is_cast = nodes.packet(self.node) in nodes.CASTS and nodes.dtype(self.node) != nodes.dtype(self.node.args[0])
        if is_cast and result is self.args[0]:
            return result.clone()
        return widened(result, wide)

    def _is_widened_by_autocast(self) -> bool:
        reads_half = bool(self.args) and getattr(self.args[0], "dtype", None) in HALVES
        return reads_half and self._recorded_type() == torch.float32 and self.target is not aten.view.dtype

    def _recorded_type(self) -> torch.dtype | None:
        return nodes.dtype(next(iter(tree_leaves(nodes.value(self.node))), None))

    def _in_float32(self) -> Any:
        narrow = self._recorded_type()

        def as_float32(tensor: Tensor) -> Tensor:
            if narrow in HALVES and tensor.dtype == torch.float32:
                tensor = tensor.to(narrow)
            if tensor.dtype in HALVES:
                return tensor.float()
            return tensor

        def narrowed(tensor: Tensor) -> Tensor:
            if narrow in HALVES and tensor.is_floating_point():
                return tensor.to(narrow)
            return tensor

        args, kwargs = tree_map_only(Tensor, as_float32, (self.args, self.kwargs))
        return tree_map_only(Tensor, narrowed, self._kernel(*args, **kwargs))

    def _kernel(self, *args: Any, **kwargs: Any) -> Any:
        packet = nodes.packet(self.node)
        if self.target is aten.view.default:  # CPU kernels may lay a result out otherwise than CUDA's did
            return aten.reshape.default(*args, **kwargs)
        if packet in FUSED_ATTENTION:
            rest = (None,) * (len(nodes.value(self.node)) - 1)
            return _attention(**nodes.by_name(self.node, args, kwargs)), *rest
        if self.target is aten._softmax.default and args[2]:  # half_to_float, which only CUDA has
            return aten._softmax.default(args[0].float(), args[1], False)
        if packet is aten.topk:
            return _top_k(*args, **kwargs)
        if packet is aten._assert_tensor_metadata:
            return None
        if nodes.op_name(self.node) in _POOLS_OF_REGIONS:
            _check_regions(*args[:2])
        result = self.target(*args, **kwargs)
        if is_uninitialised(self.node):
            return result.zero_()
        return result


def widened(values: Any, wide: torch.dtype | None) -> Any:
    """The values, with `wide` in place of each narrower floating-point type. None leaves them as they are."""
    if wide is None:
        return values
    narrow = HALVES if wide == torch.float32 else (*HALVES, torch.float32)

    def widen(value: Any) -> Any:
        if isinstance(value, torch.dtype):
            return wide if value in narrow else value
        if isinstance(value, Tensor) and value.dtype in narrow:
            return value.to(wide)
        return value

    return map_aggregate(values, widen)


def _as_recorded(node: Any, value: Any) -> Any:
    if isinstance(value, Tensor) and nodes.dtype(node):
        return value.to(nodes.dtype(node))
    return value


def is_seeded(node: Node) -> bool:
    """Whether the node draws random numbers. Attention and recurrent layers do only with dropout, in training."""
    if nodes.is_attention(node):
        return bool(nodes.arguments(node).get("dropout_p"))
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    given = nodes.arguments(node)
    return given.get("train") is not False and given.get("dropout") != 0


def is_uninitialised(node: Node) -> bool:
    return nodes.packet(node) in _UNINITIALISED


def _attention(query: Tensor, key: Tensor, value: Tensor, attn_bias: Tensor | None = None, **options: Any) -> Tensor:
    """CUDA's fused kernels have no CPU version."""
    if options.get("is_causal"):
        future = torch.full((query.shape[-2], key.shape[-2]), -torch.inf, dtype=query.dtype).triu(1)
        attn_bias = future if attn_bias is None else attn_bias + future
    dropout = options.get("dropout_p", 0.0)
    scale = options.get("scale")
    return F.scaled_dot_product_attention(query, key, value, attn_bias, dropout, scale=scale, enable_gqa=True)


def _check_regions(features: Tensor, regions: Tensor) -> None:
    """torchvision's kernels trust these, and read outside their input."""
    images = regions[:, 0].trunc()
    if not regions.isfinite().all() or (images < 0).any() or (images >= len(features)).any():
        raise IndexError("a region is not finite, or names an image that the batch lacks")


def _top_k(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, ...]:
    """The order of ties is open. Like `sort` and `argmax`, this puts the first first."""
    ranked = x.sort(dim=dim, descending=largest, stable=True)
    return tuple(result.narrow(dim, 0, k).contiguous() if x.ndim else result for result in ranked)
