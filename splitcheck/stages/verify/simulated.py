"""Running the compiled model from end to end, with each engine evaluated from its TensorRT layers."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import HALVES, Call, is_seeded, is_uninitialised
from splitcheck.graph.execution.on_host import Outcome, State, own_copy, run_graph
from splitcheck.stages.verify.findings import Findings, Mismatch
from splitcheck.stages.verify.subject import Subject
from splitcheck.stages.verify.traces import LARGEST_HALF, Excerpt, dense_tensors, peak
from splitcheck.toolchain.engine import Engine
from splitcheck.toolchain.networks.network import Network
from splitcheck.toolchain.networks.simulation.evaluate import Evaluator
from splitcheck.toolchain.networks.simulation.gpu_kernels import Kernels
from splitcheck.toolchain.networks.simulation.layer import EngineFails, NotSimulated, Wire
from splitcheck.toolchain.partitioning.partition import Partitioner, Scenario

Substitute = Callable[[Node, Tensor], Tensor]
"""Given a node of the original and the compiled model's result for it, returns the result to go on with."""


class DefinedEngine:
    """An engine's network. It is defined once, and evaluated for every case."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.network = Network(engine)
        self.converted = self.network.converted
        self.unconverted = self.network.unchecked | self.network.failed
        self.layers = [layer for converted in self.converted.values() for layer in converted.layers]
        last_reader: dict[Any, Node] = {}
        for node, converted in self.converted.items():
            results = [self.converted[source].result for source in (node, *node.all_input_nodes)]
            wires = [wire for layer in converted.layers for wire in (*layer.inputs, *layer.outputs)]
            last_reader |= {wire: node for wire in (*wires, *tree_leaves(results)) if isinstance(wire, Wire)}
        self.last_read_by = defaultdict[Node, list[Wire]](list)
        for wire, node in last_reader.items():
            self.last_read_by[node].append(wire)

    def used_results(self, node: Node) -> Iterator[tuple[int, Any]]:
        """By their index. Converters need not make the results that nothing reads."""
        result = self.converted[node].result
        recorded = nodes.value(node)
        if recorded is None:
            return
        if not isinstance(recorded, tuple | list):
            yield from enumerate(tree_leaves(result)[:1])
            return
        results = result if isinstance(result, tuple | list) else [result]
        picked: list[Any] = [user.args[1] for user in node.users if user.target is operator.getitem]
        if len(picked) < len(node.users):  # something reads them all
            picked = list(range(len(results)))
        for index in picked:
            yield index, results[index]


class WireValues:
    """The values on one engine's wires, during one run."""

    def __init__(self, defined: DefinedEngine, found: Findings, kernels: Kernels = Kernels.EXACT) -> None:
        self.known: dict[Wire, Tensor] = {}
        self._defined = defined
        self._found = found
        self._evaluator = Evaluator(defined.layers, kernels=kernels)

    def hold(self, wire: Any, value: Any) -> None:
        if isinstance(wire, Wire):
            held = wire.holding(value)
            has_own_shape = wire in self.known and self.known[wire].numel() == held.numel()
            self.known[wire] = held.reshape(self.known[wire].shape) if has_own_shape else held

    def evaluate(self, node: Node, result: Any) -> Tensor | None:
        """One of a node's results. None where there is no value, with the reason put on record."""
        if nodes.is_operator(node):
            named = node
        else:
            named = next(iter(node.all_input_nodes), node)
        if node in self._defined.unconverted:
            self._found.unchecked[named] = self._defined.unconverted[node]
            return None
        try:
            for layer in self._defined.converted[node].layers:
                if layer.kind == "ASSERTION":
                    self._evaluator.value(layer.outputs[0], self.known)
            if isinstance(result, Wire):
                return self._evaluator.value(result, self.known)
            return torch.as_tensor(result)
        except NotSimulated as error:
            self._found.unchecked[named] = f"there is no simulation of {error}"
        except EngineFails as error:
            self._found.differing.setdefault(named, Mismatch(f"the engine would stop with an error: {error}"))
        return None

    def release(self, node: Node) -> None:
        """Frees what no later node reads."""
        for wire in self._defined.last_read_by[node]:
            self.known.pop(wire, None)


class SimulatedModel:
    def __init__(self, subject: Subject, partitioner: Partitioner, scenario: Scenario) -> None:
        self.subject = subject
        with partitioner.compiled(scenario) as compiled:
            self._compiled: Any = compiled
            engines = [module for module in compiled.modules() if isinstance(module, Engine)]
            self._engines = {engine: DefinedEngine(engine) for engine in engines}
        in_engines = partitioner.plan(scenario).ops(engine=True)
        self.in_engines = {subject.original_of(inner) for node in in_engines for inner in nodes.with_inside(node)}
        """The original's nodes that run there."""

    def run(self, inputs: list[Any], options: "RunOptions") -> "SimulatedRun":
        runner = _Runner(self.subject, options)
        outcome = self.call(inputs, options.state, runner.run_engine, runner.run_operator)
        runner.run.outcome = Outcome(outcome.outputs, outcome.inputs, outcome.buffers | runner.caches)
        return runner.run

    def can_use(self, kernels: Kernels) -> bool:
        return any(kernels.applies_to(layer) for engine in self._engines.values() for layer in engine.layers)

    def call(
        self,
        inputs: list[Any],
        state: State,
        run_engine: Callable[[DefinedEngine, list[Any]], Any],
        run_operator: Callable[[Call], Any],
    ) -> Outcome:
        """One call, in which the two functions run the engines and PyTorch's part."""
        lowered = self.subject.lowered
        buffers = {name: own_copy(state.get(name, tensor)) for name, tensor in lowered.buffers.items()}
        attributes = {name: own_copy(state.get(name, tensor)) for name, tensor in lowered.written_attributes.items()}
        given = [*map(own_copy, inputs), *buffers.values()]

        def visit(call: Call) -> Any:
            if isinstance(call.target, Engine):
                return run_engine(self._engines[call.target], list(call.args))
            return run_operator(call)

        if isinstance(self._compiled, Engine):
            results = tree_leaves(run_engine(self._engines[self._compiled], given))
        else:
            results = tree_leaves(run_graph(self._compiled, given, visit, attributes))
        count = len(results) - len(lowered.written_back)
        written_back = dict(zip(lowered.written_back, results[count:], strict=True))
        return Outcome(results[:count], given[: len(inputs)], attributes | buffers | written_back)


@dataclass(frozen=True)
class RunOptions:
    state: State = field(default_factory=dict)
    in_pytorch: Collection[Node] = ()
    """Nodes of engines that cannot be judged here. PyTorch gives their values, so that the rest can be."""
    kernels: Kernels = Kernels.EXACT
    substitute: Substitute | None = None


@dataclass
class SimulatedRun:
    outcome: Outcome = field(default_factory=lambda: Outcome([], [], {}))
    found: Findings = field(default_factory=Findings)
    """What could not be evaluated, and where an engine would stop."""
    excerpts: dict[Node, list[Excerpt]] = field(default_factory=dict)
    """By the node of the original, as the next two."""
    non_finite: set[Node] = field(default_factory=set)
    """Those that gave NaN or infinity in half precision."""
    highest: tuple[float, Node] | None = None
    """The largest float16 value that is no mask."""


class CompiledModel(Protocol):
    """What is judged against the original."""

    subject: Subject
    in_engines: set[Node | None]

    def run(self, inputs: list[Any], options: RunOptions) -> SimulatedRun:
        """Raises `CannotRun` where a PyTorch segment does not run on the CPU."""


class _Runner:
    def __init__(self, subject: Subject, options: RunOptions) -> None:
        self.run = SimulatedRun()
        self.caches: dict[str, Tensor] = {}
        """The buffers that an engine has updated in place."""
        self._subject = subject
        self._options = options

    def run_operator(self, call: Call) -> Any:
        result = call.run()
        if isinstance(result, Tensor):
            return self._observed(call.node, result)
        return result

    def run_engine(self, defined: DefinedEngine, inputs: list[Any]) -> Any:
        wires = WireValues(defined, self.run.found, self._options.kernels)
        graph = defined.engine.source.graph
        for node, value in zip(graph.find_nodes(op="placeholder"), inputs, strict=True):
            wires.hold(defined.converted[node].result, value)
        for node, converted in defined.converted.items():
            if nodes.is_operator(node):
                self._evaluate(node, defined, wires)
            if node.op == "call_function" and isinstance(converted.result, Wire) and converted.result in wires.known:
                self._observe_wire(node, converted.result, wires)
            if node.op != "output":
                wires.release(node)
        return self._outputs(graph.output_node(), defined, wires)

    def _evaluate(self, node: Node, defined: DefinedEngine, wires: WireValues) -> None:
        results = list(defined.used_results(node))
        is_simulated = not (node in self._options.in_pytorch or is_seeded(node) or is_uninitialised(node))
        if is_simulated and all(wires.evaluate(node, result) is not None for _, result in results):
            return
        values = {source: _as_in_pytorch(source, defined, wires) for source in node.all_input_nodes}
        target: Any = node.target
        leaves = tree_leaves(Call(node, target, *nodes.filled(node, values)).run())
        for index, result in results:
            wires.known.pop(result, None)
            wires.hold(result, leaves[index])

    def _observe_wire(self, node: Node, wire: Wire, wires: WireValues) -> None:
        value = wires.known[wire]
        if nodes.dtype(node) is not None and not nodes.is_float(node):  # an engine may hold it in a wider type
            value = value.to(nodes.dtype(node))
        if nodes.tensors(node) and (observed := self._observed(node, value)) is not value:
            wires.hold(wire, observed)

    def _outputs(self, end: Node, defined: DefinedEngine, wires: WireValues) -> Any:
        returned, structure = tree_flatten(end.args[0])
        outputs = []
        for node, wire in zip(returned, tree_leaves(defined.converted[end].result), strict=False):
            value = wires.evaluate(end, wire)
            is_tensor = isinstance(nodes.value(node), Tensor)
            outputs.append(value if is_tensor and value is not None else _as_in_pytorch(node, defined, wires))
        return tree_unflatten(outputs, structure)

    def _observed(self, lowered: Node, value: Tensor) -> Tensor:
        if cache := self._subject.lowered.cache_written_by(lowered):
            self.caches[cache] = value
        original = self._subject.original_of(lowered)
        if original is None or not dense_tensors(value):
            return value
        if value.dtype in HALVES:
            self._note_range(original, value)
        if self._subject.is_result(lowered):
            if self._options.substitute:
                value = self._options.substitute(original, value)
            self.run.excerpts.setdefault(original, []).append(Excerpt.of(value))
        return value

    def _note_range(self, original: Node, value: Tensor) -> None:
        largest = peak(value)
        highest_so_far = self.run.highest[0] if self.run.highest else 0
        if not math.isfinite(largest):
            self.run.non_finite.add(original)
        elif value.dtype == torch.float16 and highest_so_far < largest < 0.95 * LARGEST_HALF:
            self.run.highest = largest, original


def _as_in_pytorch(node: Any, defined: DefinedEngine, wires: WireValues) -> Any:
    """An engine's value for a node, in the type and the rank that PyTorch gives it."""
    if not isinstance(node, Node):
        return node
    if node.op == "get_attr":
        held = nodes.attribute(defined.engine.source, node)
        if isinstance(held, Tensor):
            return own_copy(held)
        return lambda *operands: run_graph(held, operands)
    recorded = nodes.value(node)
    result = defined.converted[node].result
    if isinstance(result, Wire):
        value = wires.known[result]
    else:
        value = torch.as_tensor(result)
    if not isinstance(recorded, Tensor):
        return value.item()
    value = value.to(recorded.dtype)
    if value.numel() == 1:
        return value.reshape([1] * recorded.ndim)
    return value
