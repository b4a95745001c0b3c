"""The partitioner's checks, each asked on its own."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from splitcheck.graph import nodes
from splitcheck.graph.policy_rules import is_transfer
from splitcheck.report import Reason
from splitcheck.toolchain.install.hooks import Hook, original
from splitcheck.toolchain.install.upstream import (
    converter_registry,
    converter_utils,
    converters_for,
    has,
    location,
    upstream,
)
from splitcheck.toolchain.partitioning.lower import Settings
from splitcheck.toolchain.partitioning.refusal import refusal
from splitcheck.toolchain.patches import resize_rule

_ATTENTION = nodes.packets("scaled_dot_product_attention _native_multi_head_attention _transformer_encoder_layer_fwd")


@dataclass(frozen=True)
class Converter:
    """What one registered converter makes of a node."""

    accepts: bool
    takes_dynamic_shapes: bool


def has_converter(operator: object) -> bool:
    return bool(converters_for(operator))


def is_known(operator: object) -> bool:
    """Whether the operator has a converter, or lowering spells it out."""
    return has_converter(operator) or operator in _decompositions()


@functools.cache
def _decompositions() -> frozenset[object]:
    return frozenset(upstream("dynamo.lowering").get_decompositions())


def has_dynamic_shapes(node: Node) -> bool:
    return bool(converter_registry().node_has_dynamic_shapes(node))


def why_unreliable(program: GraphModule) -> str | None:
    """What is known to make this release's answer here another than on a GPU host."""
    picks_kernel = has(Hook.CAUSAL_MASKS) and not has(Hook.WHOLE_ATTENTION)
    can_ask = torch.cuda.is_available() and nodes.cuda_device(program)
    if picks_kernel and not can_ask and any(nodes.packet(node) in _ATTENTION for node in nodes.walk(program)):
        return (
            f"Torch-TensorRT {location().version} lets torch pick a kernel for attention, and only a GPU can say "
            "which. Audit a CUDA export on a GPU host, or use another release"
        )
    return None


class Checks:
    """The partitioner's checks under one scenario. Valid inside the block of `Partitioner.checks` that gives it."""

    def __init__(self, module: GraphModule, settings: Any) -> None:
        self._all_settings = settings
        self.settings: Settings = settings
        self._target_device = upstream("dynamo.utils").to_torch_device(settings.device)
        self._off_target: dict[Node, bool] = {}
        if has(Hook.DEVICE_CHECK):
            for node in nodes.walk(module):  # in order: asked about a late node first, the check recurses too deep
                _ask("_is_explicit_non_target_region", node, self._target_device, self._off_target)

    @property
    def antialias_setting(self) -> bool | None:
        """`convert_antialiased_resize`, as the toolchain reads it."""
        if not has(Hook.ANTIALIAS):
            return False
        value = self._all_settings.convert_antialiased_resize
        if value is None and resize_rule.toolchain_has_default_rule():
            return None
        return bool(value)

    def objections(self, node: Node) -> Iterator[Reason]:
        """What the partitioner holds against a node before it looks for a converter."""
        settings = self._all_settings
        touched = nodes.tensors(node, *node.all_input_nodes)
        if is_transfer(node):
            source = nodes.value(node.args[0]).device
            result = nodes.value(node).device
            yield Reason("device-transfer", f"it copies a tensor from {source} to {result}")
        elif has(Hook.DEVICE_CHECK) and self._off_target[node]:
            device = next(iter(_ask("_tensor_devices", node)))
            yield Reason("device-transfer", f"its result is on {device}, and engines run on {self._target_device}")
        if has(Hook.RANK_CHECK) and _ask("_exceeds_max_tensor_rank", node):
            rank = max(len(tensor.shape) for tensor in touched)
            yield Reason("rank", f"a tensor has {rank} dimensions; the limit is 8")
        held = next((tensor for tensor in touched if "complex" in tensor.dtype), None)
        if held and (_ask("_has_complex_dtype", node) if has(Hook.COMPLEX_CHECK) else _is_refused(node)):
            yield Reason("complex", f"it works on {held}")
        if has(Hook.TURING_CHECK) and _ask("_has_bf16_on_turing", node, settings):
            yield Reason("converter-refused", "TensorRT-RTX has no bfloat16 on Turing GPUs")
        yield from self._exclusions(node)

    def _exclusions(self, node: Node) -> Iterator[Reason]:
        settings = self._all_settings
        name = converter_registry().ConverterRegistry.qualified_name_or_str(node.target)
        is_on = has(Hook.DATA_DEPENDENT_CHECK) and settings.fallback_data_dependent_ops
        if is_on and _ask("_requires_output_allocator", node):
            yield Reason("data-dependent", "its output size depends on the data, and fallback_data_dependent_ops is on")
        if node.target in settings.torch_executed_ops or name in settings.torch_executed_ops:
            yield Reason("excluded", "the operator is in torch_executed_ops")
        common = upstream("dynamo.partitioning.common")
        if has(Hook.EXCLUDED_MODULES) and common.node_in_torch_executed_module(node, settings.torch_executed_modules):
            yield Reason("excluded", "its module is in torch_executed_modules")

    def makes_uint8(self, node: Node) -> bool:
        """Older releases leave that to each converter. What they refuse gets the same reason."""
        if not has(Hook.UINT8_CHECK):
            return nodes.dtype(node) == torch.uint8 and _is_refused(node)
        return bool(converter_utils().makes_uint8_tensor(node))

    def needs_dynamic_shapes(self, node: Node) -> bool:
        return has_dynamic_shapes(node) and not self._all_settings.assume_dynamic_shape_support

    def converters(self, node: Node) -> list[Converter]:
        """What each converter that the settings allow makes of the node."""
        return [Converter(self._accepts(entry, node), entry.supports_dynamic_shapes) for entry in self._allowed(node)]

    def refusal(self, node: Node) -> str:
        """What the validators have to say."""
        return refusal(self._allowed(node), node, self._all_settings)

    def _allowed(self, node: Node) -> list[Any]:
        no_plugins = has(Hook.PYTORCH_PLUGINS) and self._all_settings.fallback_pytorch_plugin_ops
        return [entry for entry in converters_for(node.target) if not (no_plugins and entry.requires_pytorch_plugin)]

    def _accepts(self, entry: Any, node: Node) -> bool:
        try:
            return bool(entry.capability_validator(node, self._all_settings))
        except Exception:  # the partitioner stopped at an earlier check, or takes a KeyError as a refusal
            return False


def _is_refused(node: Node) -> bool:
    return node not in converter_registry().DYNAMO_CONVERTERS


def _ask(check: str, *arguments: Any) -> Any:
    return original(upstream("dynamo.partitioning._global_partitioner").TorchTensorRTOperatorSupport, check)(*arguments)
