"""The partitioner's checks, each asked on its own."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from splitcheck import nodes
from splitcheck.toolchain.lower import Settings
from splitcheck.toolchain.patches import resize_rule
from splitcheck.toolchain.refusal import refusal
from splitcheck.toolchain.scoped import original
from splitcheck.toolchain.upstream import converter_registry, converter_utils, converters_for, upstream


@dataclass(frozen=True)
class Converter:
    """What one registered converter makes of a node."""

    accepts: bool
    takes_dynamic_shapes: bool


def has_converter(operator: object) -> bool:
    return bool(converters_for(operator))


def has_dynamic_shapes(node: Node) -> bool:
    return bool(converter_registry().node_has_dynamic_shapes(node))


class Checks:
    """Valid inside the block of `Partitioner.checks` that gives it."""

    def __init__(self, module: GraphModule, settings: Any) -> None:
        self._all_settings = settings
        self.settings: Settings = settings
        self.target_device: torch.device = upstream("dynamo.utils").to_torch_device(settings.device)
        self._off_target: dict[Node, bool] = {}
        for node in nodes.walk(module):  # in order: asked about a late node first, the check recurses too deep
            _ask("_is_explicit_non_target_region", node, self.target_device, self._off_target)

    @property
    def antialias_setting(self) -> bool | None:
        """`convert_antialiased_resize`, as the toolchain reads it."""
        value = self._all_settings.convert_antialiased_resize
        return None if value is None and resize_rule.toolchain_has_default_rule() else bool(value)

    def other_device(self, node: Node) -> torch.device | None:
        """Where the node works, if the model has moved it off the target GPU."""
        return next(iter(_ask("_tensor_devices", node))) if self._off_target[node] else None

    def exceeds_rank(self, node: Node) -> bool:
        return bool(_ask("_exceeds_max_tensor_rank", node))

    def is_complex(self, node: Node) -> bool:
        return bool(_ask("_has_complex_dtype", node))

    def is_bfloat16_on_turing(self, node: Node) -> bool:
        return bool(_ask("_has_bf16_on_turing", node, self._all_settings))

    def is_left_out_as_data_dependent(self, node: Node) -> bool:
        return bool(self._all_settings.fallback_data_dependent_ops and _ask("_requires_output_allocator", node))

    def is_excluded_operator(self, node: Node) -> bool:
        name = converter_registry().ConverterRegistry.qualified_name_or_str(node.target)
        return any(each in self._all_settings.torch_executed_ops for each in (node.target, name))

    def is_in_excluded_module(self, node: Node) -> bool:
        excluded = self._all_settings.torch_executed_modules
        return bool(upstream("dynamo.partitioning.common").node_in_torch_executed_module(node, excluded))

    def makes_uint8(self, node: Node) -> bool:
        return bool(converter_utils().makes_uint8_tensor(node))

    def needs_dynamic_shapes(self, node: Node) -> bool:
        return has_dynamic_shapes(node) and not self._all_settings.assume_dynamic_shape_support

    def converters(self, node: Node) -> list[Converter]:
        """Those that the settings allow."""
        return [Converter(self._accepts(each, node), each.supports_dynamic_shapes) for each in self._allowed(node)]

    def refusal(self, node: Node) -> str:
        """What the validators have to say."""
        return refusal(self._allowed(node), node, self._all_settings)

    def _allowed(self, node: Node) -> list[Any]:
        no_plugins = self._all_settings.fallback_pytorch_plugin_ops
        return [each for each in converters_for(node.target) if not (no_plugins and each.requires_pytorch_plugin)]

    def _accepts(self, entry: Any, node: Node) -> bool:
        try:
            return bool(entry.capability_validator(node, self._all_settings))
        except Exception:  # the partitioner stopped at an earlier check, or takes a KeyError as a refusal
            return False


def _ask(check: str, *arguments: Any) -> Any:
    return original(upstream("dynamo.partitioning._global_partitioner").TorchTensorRTOperatorSupport, check)(*arguments)
