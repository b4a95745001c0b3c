"""Every reason that applies to one node, found by asking each of the partitioner's checks on its own."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.fx import GraphModule, Node

from splitcheck import nodes
from splitcheck.diagnose.refusal import refusal
from splitcheck.diagnose.resize import resize_reasons
from splitcheck.policies import ANTIALIAS_SETTING, Policy
from splitcheck.reasons import CASUALTY, PT2E_OPERATORS, PT2E_REMEDY
from splitcheck.report import Fallback, Reason
from splitcheck.toolchain.patches import resize_rule, uint8_rule
from splitcheck.toolchain.upstream import converter_registry, converter_utils, converters_for, upstream

_HELD = Reason(CASUALTY, "supported, but inside an operator that runs in PyTorch")


def fallback(node: Node, reasons: tuple[Reason, ...]) -> Fallback:
    return Fallback(
        node=node.name,
        op=nodes.op_name(node),
        reasons=reasons,
        source=nodes.source(node),
        module=nodes.module_path(node),
        inputs=nodes.tensors(*node.all_input_nodes),
        outputs=nodes.tensors(node),
        written_as=nodes.written_as(node),
    )


class Explainer:
    """Use inside `Partitioner.judging`, with the settings that it yields."""

    def __init__(self, module: GraphModule, policy: Policy, settings: Any) -> None:
        self._settings = settings
        self._antialias = ANTIALIAS_SETTING[policy.antialias] if policy.antialias else self._stock_antialias()
        self._checks = upstream("dynamo.partitioning._global_partitioner").TorchTensorRTOperatorSupport
        self._target = upstream("dynamo.utils").to_torch_device(settings.device)
        self._off_target: dict[Node, bool] = {}
        for node in nodes.walk(module):  # in order: asked about a late node first, the check recurses too deep
            self._checks._is_explicit_non_target_region(node, self._target, self._off_target)

    def reasons(self, node: Node) -> tuple[Reason, ...]:
        unknown = Reason("unknown", "none of the partitioner's known checks refuses this node")
        return tuple(dict.fromkeys(self._reasons(node))) or (unknown,)

    def inside(self, holder: Node) -> Iterator[Fallback]:
        """The operators that run in PyTorch because this node does."""
        yield from _wrapped(holder)
        for node in (inner for branch in nodes.branches(holder) for inner in nodes.walk(branch)):
            if nodes.is_operator(node):
                yield fallback(node, tuple(dict.fromkeys(self._reasons(node))) or (_HELD,))
                yield from _wrapped(node)

    def _stock_antialias(self) -> bool | None:
        value = self._settings.convert_antialiased_resize
        return None if value is None and resize_rule.toolchain_has_default_rule() else bool(value)

    def _reasons(self, node: Node) -> list[Reason]:
        entries, op = converters_for(node.target), nodes.op_name(node)
        if op.startswith(PT2E_OPERATORS) and not entries:
            message = f"{op} comes from PT2E quantization, for which Torch-TensorRT has no converters"
            return [*self._partitioner_checks(node), Reason("no-converter", message, PT2E_REMEDY)]
        found = [*self._partitioner_checks(node), *self._uint8(node)]
        if not entries:
            hint = ", a kernel that only a CPU export gets; export on the GPU" * ("_for_cpu" in op)
            return [*found, Reason("no-converter", f"no converter is registered for {op}{hint}")]
        if self._settings.fallback_pytorch_plugin_ops:
            entries = [entry for entry in entries if not entry.requires_pytorch_plugin]
            if not entries:
                return [
                    *found,
                    Reason("excluded", "its converter runs PyTorch in a plugin, and fallback_pytorch_plugin_ops is on"),
                ]
        accepting = [entry for entry in entries if self._accepts(entry, node)]
        if not accepting:
            found += self._refused(node, entries, found)
        dynamic = converter_registry().node_has_dynamic_shapes(node) and not self._settings.assume_dynamic_shape_support
        if dynamic and not any(entry.supports_dynamic_shapes for entry in accepting or entries):
            shapes = ", ".join(map(str, nodes.tensors(*node.all_input_nodes) or nodes.tensors(node)))
            found.append(Reason("dynamic-shape", f"its converter takes only static shapes, and it has {shapes}"))
        return found

    def _accepts(self, entry: Any, node: Node) -> bool:
        try:
            return bool(entry.capability_validator(node, self._settings))
        except Exception:  # the partitioner stopped at an earlier check, or takes a KeyError as a refusal
            return False

    def _refused(self, node: Node, entries: list[Any], found: list[Reason]) -> list[Reason]:
        specific: list[Reason] = []
        if node.target in resize_rule.TARGETS:
            specific = resize_reasons(node, self._antialias, self._settings.truncate_double)
        elif node.target in (uint8_rule.CAST, uint8_rule.SELECT):
            if _moves(node) or any(reason.code.startswith("uint8") for reason in found):
                return []  # the validator would only say the same
        else:
            specific = list(self._inside_branches(node))
        return specific or [Reason("converter-refused", refusal(entries, node, self._settings))]

    def _inside_branches(self, node: Node) -> Iterator[Reason]:
        for branch in nodes.branches(node):
            for inner in branch.graph.nodes:
                if inner.op == "placeholder" and nodes.dtype(inner) == torch.uint8:
                    yield Reason("converter-refused", "a branch takes a uint8 operand; cast it before torch.cond")
                elif nodes.is_operator(inner):
                    for reason in self._reasons(inner):
                        yield Reason(reason.code, f"{nodes.op_name(inner)} in a branch: {reason.message}")

    def _partitioner_checks(self, node: Node) -> Iterator[Reason]:
        checks, settings = self._checks, self._settings
        touched = nodes.tensors(node, *node.all_input_nodes)
        if _moves(node):
            yield Reason(
                "device-transfer",
                f"it copies a tensor from {nodes.value(node.args[0]).device} to {nodes.value(node).device}",
            )
        elif self._off_target[node]:
            device = next(iter(checks._tensor_devices(node)))
            yield Reason("device-transfer", f"its result is on {device}, and engines run on {self._target}")
        if checks._exceeds_max_tensor_rank(node):
            yield Reason("rank", f"a tensor has {max(len(each.shape) for each in touched)} dimensions; the limit is 8")
        if checks._has_complex_dtype(node):
            yield Reason("complex", f"it works on {next(each for each in touched if 'complex' in each.dtype)}")
        if checks._has_bf16_on_turing(node, settings):
            yield Reason("converter-refused", "TensorRT-RTX has no bfloat16 on Turing GPUs")
        if settings.fallback_data_dependent_ops and checks._requires_output_allocator(node):
            yield Reason("data-dependent", "its output size depends on the data, and fallback_data_dependent_ops is on")
        excluded = settings.torch_executed_ops
        if (
            node.target in excluded
            or converter_registry().ConverterRegistry.qualified_name_or_str(node.target) in excluded
        ):
            yield Reason("excluded", "the operator is in torch_executed_ops")
        if upstream("dynamo.partitioning.common").node_in_torch_executed_module(node, settings.torch_executed_modules):
            yield Reason("excluded", "its module is in torch_executed_modules")

    def _uint8(self, node: Node) -> Iterator[Reason]:
        if not converter_utils().makes_uint8_tensor(node):
            return
        if node.target is uint8_rule.SELECT:
            yield Reason("uint8-select", f"it indexes {nodes.tensors(node.all_input_nodes[0])[0]}")
        elif node.target is not uint8_rule.CAST:
            yield Reason("uint8-math", "its result is uint8, which TensorRT cannot compute inside an engine")
        elif uint8_rule.is_cast(node):
            yield Reason("uint8-cast", f"it casts {nodes.dtype_name(nodes.dtype(node.args[0]))} to uint8")
        elif not _moves(node):
            source = nodes.dtype_name(nodes.dtype(node.args[0]))
            note = ", which TensorRT takes as quantized data" if source == "int8" else ""
            yield Reason("uint8-cast-source", f"it casts to uint8 from {source}{note}")


def _wrapped(wrapper: Node) -> Iterator[Fallback]:
    for operator in nodes.wrapped_operators(wrapper):
        lacking = Reason("no-converter", f"no converter is registered for {operator}")
        yield replace(fallback(wrapper, (_HELD if converters_for(operator) else lacking,)), op=str(operator))


def _moves(node: Node) -> bool:
    return node.target is uint8_rule.CAST and nodes.changes_device(node)
