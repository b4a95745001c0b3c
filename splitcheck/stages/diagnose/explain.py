"""Every reason that applies to one node, found by asking each of the partitioner's checks on its own."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch.fx import Node

from splitcheck.core.policies import ANTIALIAS_SETTING, Policy
from splitcheck.core.reasons import MEANT, PT2E_OPERATORS, PT2E_REMEDY, SMALL_BLOCK
from splitcheck.graph import nodes, policy_rules
from splitcheck.report import Fallback, Reason
from splitcheck.stages.diagnose.hints import own_remedy
from splitcheck.stages.diagnose.resize import resize_reasons, unconverted_resize_reasons
from splitcheck.toolchain.partitioning.checks import Checks, has_converter

_HELD = Reason(SMALL_BLOCK, "supported, but inside an operator that runs in PyTorch")


def fallback(node: Node, reasons: tuple[Reason, ...]) -> Fallback:
    written_at = nodes.written_at(node)
    return Fallback(
        node=node.name,
        op=nodes.op_name(node),
        reasons=reasons,
        source=nodes.source(node),
        module=written_at.module,
        inputs=nodes.tensors(*node.all_input_nodes),
        outputs=nodes.tensors(node),
        written_as=nodes.written_as(node),
        library_source=nodes.library_source(node),
        module_class=written_at.module_class,
        only_forward=nodes.has_only_forward_frames(node),
    )


class Explainer:
    def __init__(self, checks: Checks, policy: Policy) -> None:
        self._checks = checks
        if policy.antialias:
            self._antialias = ANTIALIAS_SETTING[policy.antialias]
        else:
            self._antialias = checks.antialias_setting

    def reasons(self, node: Node) -> tuple[Reason, ...]:
        unknown = Reason("unknown", "none of the partitioner's known checks refuses this node")
        found = dict.fromkeys(self._reasons(node))
        remedy = own_remedy(node)
        reasons = (why if why.code in MEANT else replace(why, remedy=why.remedy or remedy) for why in found)
        return tuple(reasons) or (unknown,)

    def culprits(self, node: Node) -> list[tuple[Node, tuple[Reason, ...]]]:
        """The node with its reasons; or for a branch, the nodes inside that keep it in PyTorch."""
        inside = [inner for branch in nodes.branches(node) for inner in branch.graph.nodes if nodes.is_operator(inner)]
        found = [culprit for inner in inside if self._reasons(inner) for culprit in self.culprits(inner)]
        return found or [(node, self.reasons(node))]

    def inside(self, holder: Node) -> Iterator[Fallback]:
        """The operators that run in PyTorch because this node does."""
        yield from _wrapped(holder)
        for node in filter(nodes.is_operator, nodes.inside(holder)):
            yield fallback(node, tuple(dict.fromkeys(self._reasons(node))) or (_HELD,))
            yield from _wrapped(node)

    def _reasons(self, node: Node) -> list[Reason]:
        op = nodes.op_name(node)
        found = list(self._checks.objections(node))
        if op.startswith(PT2E_OPERATORS) and not has_converter(node.target):
            message = f"{op} comes from PT2E quantization, for which Torch-TensorRT has no converters"
            return [*found, Reason("no-converter", message, PT2E_REMEDY)]
        found += self._uint8(node)
        if node.target in policy_rules.RESIZES and not has_converter(node.target):
            return [*found, *unconverted_resize_reasons(node)]
        if not has_converter(node.target):
            message = f"no converter is registered for {op}"
            if "_for_cpu" in op:
                message += ", a kernel that only a CPU export gets; export on the GPU"
            return [*found, Reason("no-converter", message)]
        if not (converters := self._checks.converters(node)):
            message = "its converter runs PyTorch in a plugin, and fallback_pytorch_plugin_ops is on"
            return [*found, Reason("excluded", message)]
        accepting = [converter for converter in converters if converter.accepts]
        if not accepting:
            found += self._refused(node, found)
        takes_dynamic_shapes = any(converter.takes_dynamic_shapes for converter in accepting or converters)
        if self._checks.needs_dynamic_shapes(node) and not takes_dynamic_shapes:
            shapes = ", ".join(map(str, nodes.tensors(*node.all_input_nodes) or nodes.tensors(node)))
            found.append(Reason("dynamic-shape", f"its converter takes only static shapes, and it has {shapes}"))
        return found

    def _refused(self, node: Node, found: list[Reason]) -> list[Reason]:
        specific: list[Reason] = []
        if node.target in policy_rules.RESIZES:
            specific = resize_reasons(node, self._antialias, self._checks.settings.truncate_double)
        elif node.target in (policy_rules.CAST, policy_rules.SELECT):
            if policy_rules.is_transfer(node) or any(reason.code.startswith("uint8") for reason in found):
                return []  # the validator would only say the same
        else:
            specific = list(self._inside_branches(node))
        return specific or [Reason("converter-refused", self._checks.refusal(node))]

    def _inside_branches(self, node: Node) -> Iterator[Reason]:
        for branch in nodes.branches(node):
            for inner in branch.graph.nodes:
                if inner.op == "placeholder" and nodes.dtype(inner) == torch.uint8:
                    yield Reason("converter-refused", "a branch takes a uint8 operand; cast it before torch.cond")
                elif nodes.is_operator(inner):
                    for reason in self._reasons(inner):
                        yield replace(reason, message=f"{nodes.op_name(inner)} in a branch: {reason.message}")

    def _uint8(self, node: Node) -> Iterator[Reason]:
        if not self._checks.makes_uint8(node):
            return
        if node.target is policy_rules.SELECT:
            yield Reason("uint8-select", f"it indexes {nodes.tensors(node.all_input_nodes[0])[0]}")
        elif node.target is not policy_rules.CAST:
            yield Reason("uint8-math", "its result is uint8, which TensorRT cannot compute inside an engine")
        elif policy_rules.is_cast(node):
            yield Reason("uint8-cast", f"it casts {nodes.dtype_name(nodes.dtype(node.args[0]))} to uint8")
        elif not policy_rules.is_transfer(node):
            source = nodes.dtype_name(nodes.dtype(node.args[0]))
            note = ", which TensorRT takes as quantized data" if source == "int8" else ""
            yield Reason("uint8-cast-source", f"it casts to uint8 from {source}{note}")


def _wrapped(wrapper: Node) -> Iterator[Fallback]:
    for operator in nodes.wrapped_operators(wrapper):
        lacking = Reason("no-converter", f"no converter is registered for {operator}")
        yield replace(fallback(wrapper, (_HELD if has_converter(operator) else lacking,)), op=str(operator))
