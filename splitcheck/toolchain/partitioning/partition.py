"""Asking Torch-TensorRT's `compile_module` where each node of a lowered graph runs."""

import copy
from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule, _use_lazy_graph_module

from splitcheck.core.policies import Policy
from splitcheck.errors import CompileRaises, UsageError, brief
from splitcheck.graph import nodes, policy_rules
from splitcheck.report import Counts
from splitcheck.toolchain.blame import require_upstreams
from splitcheck.toolchain.call.code import evaluate
from splitcheck.toolchain.engine import Engine
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.upstream import has, upstream
from splitcheck.toolchain.partitioning.checks import Checks
from splitcheck.toolchain.partitioning.late_failures import late_failure
from splitcheck.toolchain.partitioning.lower import Lowered
from splitcheck.toolchain.patches import capture, host, modelopt, no_gpu
from splitcheck.toolchain.patches.converters import converters_assumed
from splitcheck.toolchain.patches.policy import applied
from splitcheck.toolchain.patches.sizes import optimum_left_out

_POSITION = "splitcheck_position"  # in a node's meta: it survives copying and splitting, and names do not
_PARTITIONING_SETTINGS = ("min_block_size", "use_fast_partitioner", "require_full_compilation")


@dataclass(frozen=True)
class Scenario:
    """A policy, with any changes that need no new lowering."""

    policy: Policy
    settings: Mapping[str, Any] = field(default_factory=dict)
    assumed: frozenset[Any] = frozenset()
    """Operators to treat as if they had a converter that takes everything."""


@dataclass(frozen=True)
class Part:
    engine: bool
    ops: tuple[Node, ...]

    @property
    def reads(self) -> list[Node]:
        return list(dict.fromkeys(source for node in self.ops for source in node.all_input_nodes))


@dataclass(frozen=True)
class Plan:
    parts: tuple[Part, ...]
    supported: frozenset[Node]
    compile_error: str | None = None

    @property
    def counts(self) -> Counts:
        engines = sum(part.engine for part in self.parts)
        return Counts(engines, len(self.parts) - engines)

    @property
    def refused(self) -> list[Node]:
        """The operators that are in PyTorch for a reason of their own, and not for the size of their block."""
        return [node for node in self.ops(engine=False) if node not in self.supported]

    def ops(self, engine: bool) -> list[Node]:
        return [node for part in self.parts if part.engine == engine for node in part.ops]


class Partitioner:
    """Partitions one lowered graph many times. Scenarios that support the same nodes share one plan."""

    def __init__(self, lowered: Lowered) -> None:
        self.lowered = lowered
        self._nodes = list(lowered.module.graph.nodes)
        self._verdicts: dict[Any, frozenset[Node]] = {}
        self._plans: dict[Any, Plan] = {}
        for position, node in enumerate(self._nodes):
            node.meta[_POSITION] = position

    @contextmanager
    def judging(self, scenario: Scenario) -> Iterator[Any]:
        """Within the block, Torch-TensorRT's validators answer for this scenario. Yields its settings."""
        settings = copy.copy(self.lowered.settings)
        vars(settings).update(scenario.settings, release_weights_after_build=False, offload_module_to_cpu=False)
        with (
            host.any_host(),
            applied(scenario.policy),
            modelopt.converter_registered(),
            capture.registry_settings(settings),
            converters_assumed(scenario.assumed),
        ):
            yield settings

    @contextmanager
    def checks(self, scenario: Scenario) -> Iterator[Checks]:
        with self.judging(scenario) as settings:
            yield Checks(self.lowered.module, settings)

    def supported(self, scenario: Scenario) -> frozenset[Node]:
        changed = {name: value for name, value in scenario.settings.items() if name not in _PARTITIONING_SETTINGS}
        key = (scenario.policy, scenario.assumed, frozenset(changed.items()))
        if key not in self._verdicts:
            # Under another policy, only the nodes that a policy is about need to be judged again.
            known = next((found for other, found in self._verdicts.items() if other[1:] == key[1:]), None)
            if known is None:
                open_nodes = self._nodes
            else:
                open_nodes = list(filter(_is_up_to_the_policy, self._nodes))
            with self.judging(scenario) as settings:
                self._verdicts[key] = self._supported(settings, open_nodes).union((known or set()) - set(open_nodes))
        return self._verdicts[key]

    def plan(self, scenario: Scenario) -> Plan:
        supported = self.supported(scenario)
        with self.judging(scenario) as settings:
            key = (supported, *(getattr(settings, name) for name in _PARTITIONING_SETTINGS))
            if key not in self._plans:
                self._plans[key] = self._plan(settings, supported)
            return self._plans[key]

    @contextmanager
    def engines(self, scenario: Scenario, real_ranges: bool = False) -> Iterator[list[Engine]]:
        """What each engine would be built from, in the order that they run. Convert them within the block."""
        with self.compiled(scenario, real_ranges) as compiled:
            if isinstance(compiled, Engine):
                yield [compiled]
            else:
                yield [callee for _, callee in _calls(compiled) if isinstance(callee, Engine)]

    @contextmanager
    def compiled(self, scenario: Scenario, real_ranges: bool = False) -> Iterator[torch.nn.Module]:
        """The compiled model, with an `Engine` for each engine. Convert them within the block.

        Only a build needs `real_ranges`. Elsewhere an unbounded dimension gets a caution and fails nothing, since the
        ranges that the user compiles with may be unknown here.
        """
        with self.judging(scenario) as settings, nullcontext() if real_ranges else optimum_left_out():
            yield self._compile(settings)

    def engines_key(self, policy: Policy) -> Hashable:
        """Equal for two policies whose engines have the same layers."""
        plan = self.plan(Scenario(policy))
        return plan.parts, policy if any(map(_has_a_policys_converter, plan.ops(engine=True))) else None

    def _supported(self, settings: Any, judged: list[Node]) -> frozenset[Node]:
        excluded = {"torch_executed_ops": settings.torch_executed_ops}
        if has(Hook.EXCLUDED_MODULES):
            excluded["torch_executed_modules"] = settings.torch_executed_modules
        support = upstream("dynamo.partitioning._global_partitioner").TorchTensorRTOperatorSupport(**excluded)
        supported = set()
        for node in judged:
            try:
                if node.op == "call_function" and support.is_node_supported({}, node):
                    supported.add(node)
            except Exception as error:
                require_upstreams(error)
                where = f" ({source})" if (source := nodes.source(node)) else ""
                raise CompileRaises(
                    f"The validator of {nodes.op_name(node)} failed on node {node.name}{where}: {brief(error)}. "
                    "compile() fails the same way; torch_executed_ops keeps the operator from it."
                ) from error
        return frozenset(supported)

    def _plan(self, settings: Any, supported: frozenset[Node]) -> Plan:
        try:
            plan = Plan(self._parts(settings), supported)
        except Exception as error:
            require_upstreams(error)
            if settings.require_full_compilation and isinstance(error, ValueError) and "incompatible" in str(error):
                raise UsageError(f"Torch-TensorRT refuses these settings: {error}") from error
            if settings.require_full_compilation and isinstance(error, AssertionError):
                relaxed = copy.copy(settings)
                relaxed.require_full_compilation = False
                refusal = "require_full_compilation is set, and some operators run in PyTorch"
                return replace(self._plan(relaxed, supported), compile_error=refusal)
            raise CompileRaises(
                f"Torch-TensorRT's partitioner failed: {brief(error)}. Run with --verbose for the traceback."
            ) from error
        return replace(plan, compile_error=late_failure(self.lowered, plan.ops(engine=True), plan.ops(engine=False)))

    def _parts(self, settings: Any) -> tuple[Part, ...]:
        """The parts in running order. Neighbouring groups in PyTorch are one part, and an empty one is none."""
        parts: list[Part] = []
        for is_engine, copies in self._groups(settings):
            ops = self._originals(copies)
            if not is_engine and parts and not parts[-1].engine:
                parts[-1] = Part(False, parts[-1].ops + ops)
            elif is_engine or ops:
                parts.append(Part(is_engine, ops))
        return tuple(parts) or (Part(False, ()),)

    def _groups(self, settings: Any) -> list[tuple[bool, list[Node]]]:
        """Whether each of the partitioner's groups is an engine, and its nodes."""
        with ExitStack() as stack:
            stack.enter_context(optimum_left_out())
            # The plan is final at `tag`, and splitting is the slow part.
            if not (has(Hook.RESOURCE_PARTITIONING) and settings.enable_resource_partitioning):
                fast = upstream("dynamo.partitioning._adjacency_partitioner").TRTPartitioner
                stack.enter_context(capture.stopping_at(fast, "tag"))
            try:
                return _groups_of(self._compile(settings))
            except capture.Captured as call:
                return [(subgraph.is_acc, subgraph.nodes) for subgraph in call.args[1]]

    def _compile(self, settings: Any) -> torch.nn.Module:
        module = self.lowered.module
        clone = _LazyGraphModule(module, copy.deepcopy(module.graph))  # compile_module edits it; weights are shared
        clone.meta = dict(module.meta)
        call = self.lowered.call
        inputs = evaluate(call.inputs(), {})
        if has(Hook.USER_RANGES):
            ranged = {"graph_signature": call.ranges.signature(module)}
        else:
            ranged = {}
        with no_gpu.host_weights_as_recorded(module), capture.engines_unbuilt(), _use_lazy_graph_module(True):
            compile_module = upstream("dynamo._compiler").compile_module
            compiled: torch.nn.Module = compile_module(clone, inputs, {}, settings, **ranged)
        return compiled

    def _originals(self, copies: list[Node]) -> tuple[Node, ...]:
        positions = {node.meta[_POSITION] for node in copies if nodes.is_operator(node) and _POSITION in node.meta}
        return tuple(node for position in sorted(positions) if nodes.is_operator(node := self._nodes[position]))


def _is_up_to_the_policy(node: Node) -> bool:
    """Whether the node's converter may differ between policies."""
    on_bytes = torch.uint8 in map(nodes.dtype, nodes.results(node, *node.all_input_nodes))
    return on_bytes or node.target in policy_rules.RESIZES or bool(nodes.branches(node))


def _has_a_policys_converter(node: Node) -> bool:
    is_doubled_byte = nodes.dtype(node) == torch.float64 and _is_up_to_the_policy(node)
    is_ruled = node.target in policy_rules.RESIZES or policy_rules.is_cast(node) or policy_rules.is_select(node)
    return is_ruled or is_doubled_byte or bool(nodes.branches(node))


def _groups_of(compiled: torch.nn.Module) -> list[tuple[bool, list[Node]]]:
    if isinstance(compiled, Engine):
        return [(True, compiled.nodes)]
    groups = []
    for node, callee in _calls(compiled):
        if isinstance(callee, Engine):
            groups.append((True, callee.nodes))
        else:
            groups.append((False, list(callee.graph.nodes) if isinstance(callee, GraphModule) else [node]))
    return groups


def _calls(compiled: Any) -> Iterator[tuple[Node, torch.nn.Module | None]]:
    for node in compiled.graph.nodes:
        yield node, compiled.get_submodule(node.target) if node.op == "call_module" else None
