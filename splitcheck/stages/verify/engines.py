"""Running the compiled model from end to end, with each engine simulated from its TensorRT layers.

Each operator in an engine is also run in PyTorch, on the values that the engine gave it. So one that is converted
wrongly is named even where the outputs hide it, and no error from before counts against it.
"""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import Call, is_uninitialised, widened
from splitcheck.graph.execution.difference import is_inexact, largest_error
from splitcheck.graph.execution.on_host import CannotRun, Outcome, run_graph
from splitcheck.stages.verify import habits
from splitcheck.stages.verify.closeness import Reference, like, mismatch, tolerance_of
from splitcheck.stages.verify.findings import Findings, Mismatch
from splitcheck.stages.verify.lowering import lowered_inputs
from splitcheck.stages.verify.tracking import Tracker
from splitcheck.toolchain.engine import Engine
from splitcheck.toolchain.networks.complaints import WEAK_TYPING
from splitcheck.toolchain.networks.network import Network
from splitcheck.toolchain.networks.simulation.evaluate import Evaluator
from splitcheck.toolchain.networks.simulation.layer import HELD_AS, EngineFails, NotSimulated, Wire
from splitcheck.toolchain.partitioning.partition import Partitioner, Scenario

_IN_FLOAT32 = HELD_AS | dict.fromkeys(("HALF", "BF16"), torch.float32)


class CompiledRun:
    def __init__(self, partitioner: Partitioner, scenario: Scenario, tracker: Tracker) -> None:
        self.tracker, self.found = tracker, Findings()
        self.reshaped: dict[Node, Mismatch] = {}
        """Outputs of engines that are one right number of the wrong rank, which may not matter later."""
        self.overflowing_sums: list[Node] = []
        self._lowered = partitioner.lowered
        self._caches: dict[str, Tensor] = {}
        with partitioner.compiled(scenario) as compiled:
            self.outcome = self._run(compiled)
            """None where the run stopped."""

    def _run(self, compiled: Any) -> Outcome | None:
        lowered, given = self._lowered, lowered_inputs(self._lowered, self.tracker.reference.inputs)
        try:
            is_bare = isinstance(compiled, Engine)
            outputs = _EngineRun(compiled, self).run(given) if is_bare else run_graph(compiled, given, self._visit)
        except CannotRun as error:
            self.found.unchecked[error.node] = f"it does not run on the CPU ({error})"
            return None
        outputs, recorded = tree_leaves(outputs), tree_leaves(lowered.module.graph.output_node().args[0])
        if any(_rank(nodes.value(node)) != _rank(value) for node, value in zip(recorded, outputs, strict=False)):
            self.found.differing = self.found.differing or self.reshaped
        inputs = zip(lowered.module.graph.find_nodes(op="placeholder"), given, strict=True)
        as_left = [self._caches.get(node.name, value) for node, value in inputs][len(given) - len(lowered.buffers) :]
        count = len(outputs) - len(lowered.written_back)
        buffers = dict(zip((*lowered.buffers, *lowered.written_back), (*as_left, *outputs[count:]), strict=True))
        return Outcome(outputs[:count], [], buffers)

    def _visit(self, call: Call) -> Any:
        if isinstance(call.target, Engine):
            return _EngineRun(call.target, self).run(list(call.args))
        return self.observed(call.node, self.steered(call).run())

    def steered(self, call: Call) -> Call:
        return self.tracker.reference.steered(call, nodes.origin(call.node))

    def observed(self, node: Node, value: Any) -> Any:
        if nodes.packet(node) in nodes.CACHE_WRITES and node.all_input_nodes[0].name in self._lowered.kv_caches:
            self._caches[node.all_input_nodes[0].name] = value  # the engine updates that input in place
        return self.tracker.observe(node, value)


def _rank(value: Any) -> int:
    return getattr(value, "ndim", 0)


class _EngineRun:
    def __init__(self, engine: Engine, whole: CompiledRun) -> None:
        self._engine, self._whole, self._found = engine, whole, whole.found
        self._network = Network(engine)
        self._converted = self._network.converted
        self._unconverted = self._network.unchecked | self._network.failed
        self._layers = [layer for converted in self._converted.values() for layer in converted.layers]
        self._evaluator = Evaluator(self._layers)
        self._known: dict[Wire, Tensor] = {}
        self._last_reader: dict[Any, Node] = {}
        for node, converted in self._converted.items():
            results = [self._converted[source].result for source in (node, *node.all_input_nodes)]
            for wire in (*(wire for layer in converted.layers for wire in layer.inputs), *tree_leaves(results)):
                if isinstance(wire, Wire):
                    self._last_reader[wire] = node
        self._done: set[Node] = set()

    def run(self, inputs: list[Any]) -> Any:
        placeholders = self._engine.source.graph.find_nodes(op="placeholder")
        for node, value in zip(placeholders, inputs, strict=True):
            self._hold(self._converted[node].result, value)
        recorded = list(map(_as_recorded, placeholders, inputs))
        outputs, structure = tree_flatten(run_graph(self._engine.source, recorded, self._visit))
        end = self._engine.source.graph.output_node()
        leaving = zip(tree_leaves(end.args[0]), outputs, tree_leaves(self._converted[end].result), strict=False)
        return tree_unflatten([self._output(end, *output) for output in leaving], structure)

    def _visit(self, call: Call) -> Any:
        node = call.node
        if node not in self._converted:  # what is inside a branch is judged with its `cond`
            return call.run()
        result = self._judged(call) if nodes.is_operator(node) else call.run()
        if (untipped := self._whole.observed(node, result)) is not result:
            self._hold(self._converted[node].result, untipped)
        self._done.add(node)
        self._known = {
            wire: value for wire, value in self._known.items() if self._last_reader.get(wire, node) not in self._done
        }
        return untipped

    def _hold(self, wire: Any, value: Any) -> None:
        if isinstance(wire, Wire):
            held = wire.holding(value)
            self._known[wire] = held.reshape(self._known[wire].shape) if wire in self._known else held

    def _judged(self, call: Call) -> Any:
        """The engine's result for one operator, in the form that PyTorch gives it."""
        node, steered = call.node, self._whole.steered(call)
        reference = Reference(steered)
        leaves, structure = tree_flatten(tree_map_only(Tensor, _truncated, reference.result))
        if steered is not call:
            self._hold(self._converted[node.all_input_nodes[0]].result, steered.args[0])
        for index, result in self._used_results(node):
            if isinstance(leaves[index], Tensor | int | float):
                leaves[index] = self._leaf(reference, index, leaves[index], result)
            else:
                self._found.unchecked[node] = f"PyTorch's CPU kernel does not give its result {index}"
        if steered is not call:
            self._hold(self._converted[node.all_input_nodes[0]].result, call.args[0])
        if not self._engine.settings.use_fp32_acc and habits.partial_sums_overflow(call, reference.result):
            self._whole.overflowing_sums.append(node)
        return tree_unflatten(leaves, structure)

    def _used_results(self, node: Node) -> Iterator[tuple[int, Any]]:
        """Converters need not make the results that nothing reads."""
        result = self._converted[node].result
        if not isinstance(nodes.value(node), tuple | list):
            yield from enumerate(tree_leaves(result)[:1] if nodes.value(node) is not None else ())
            return
        results = result if isinstance(result, tuple | list) else [result]
        picked = [user.args[1] for user in node.users if user.target is operator.getitem]
        for index in picked if len(picked) == len(node.users) else range(len(results)):
            yield index, results[index]  # type: ignore[misc,index]

    def _leaf(self, reference: Reference, index: int, expected: Any, result: Any) -> Any:
        """Judges one result, and gives the value to go on with: the engine's, or else PyTorch's where it has none."""
        node, wanted = reference.call.node, torch.as_tensor(expected)
        actual = None if is_uninitialised(node) else self._simulated(node, result)
        if actual is not None and actual.numel() == wanted.numel():  # only the engine's outputs need PyTorch's shape
            actual = actual.reshape(wanted.shape)
        if actual is not None and _is_right_once_cast(wanted, actual):
            return expected  # whether the type matters shows in what reads it
        if actual is not None and self._judge(reference, index, actual, result) and isinstance(expected, Tensor):
            expected = expected if torch.equal(expected, actual) else torch.empty_like(expected).copy_(actual)
        if actual is None or (actual.shape != wanted.shape and isinstance(result, Wire)):
            self._known.pop(result, None)
        made_here = [wire for layer in self._converted[node].layers for wire in layer.outputs]
        if actual is None or (isinstance(result, Wire) and result in made_here):
            self._hold(result, expected)
        return expected

    def _judge(self, reference: Reference, index: int, actual: Tensor, result: Any) -> bool:
        """Puts what is wrong on record, and says whether the run can go on with the engine's value."""
        node, expected = reference.call.node, like(reference.leaves[index], actual)
        found = reference.mismatch(index, actual)
        if not found:
            self._found.max_error = max(self._found.max_error, largest_error(expected, actual))
        elif reference.is_random:
            self._found.unchecked[node] = "the engine draws its random numbers in another way"
            return False
        elif reference.is_half_rounding(index, actual) or self._whole.tracker.has_overflowed_into(reference.call):
            pass  # the outputs say whether it matters
        elif not self._is_right_in_float32(reference, index, result):
            self._found.differing.setdefault(node, found)
        elif self._network.is_weakly_typed:
            self._found.unchecked[node] = f"it is right in float32 and wrong in half precision; {WEAK_TYPING}"
            return False
        return expected.shape == actual.shape and not torch.as_tensor(reference.leaves[index]).is_complex()

    def _is_right_in_float32(self, reference: Reference, index: int, result: Any) -> bool:
        """Whether the node's layers give the right value once they run in float32, and so lack only precision."""
        layers = self._converted[reference.call.node].layers
        made = {wire for layer in layers for wire in layer.outputs}
        if not isinstance(result, Wire) or not any(wire.dtype in ("HALF", "BF16") for wire in made):
            return False
        known = {wire: widened(value, torch.float32) for wire, value in self._known.items() if wire not in made}
        try:
            wide = Evaluator(self._layers, _IN_FLOAT32).value(result, known)
        except (NotSimulated, EngineFails):
            return False
        expected = torch.as_tensor(reference.leaves[index])
        if wide.numel() != expected.numel():
            return False
        return not reference.mismatch(index, wide.reshape(expected.shape).to(expected.dtype))

    def _simulated(self, node: Node, result: Any) -> Tensor | None:
        """None where there is no value, with the reason put on record."""
        named = node if nodes.is_operator(node) else next(iter(node.all_input_nodes), node)
        if node in self._unconverted:
            self._found.unchecked[named] = self._unconverted[node]
            return None
        try:
            for layer in self._converted[node].layers:
                if layer.kind == "ASSERTION":
                    self._evaluator.value(layer.outputs[0], self._known)
            return self._evaluator.value(result, self._known) if isinstance(result, Wire) else torch.as_tensor(result)
        except NotSimulated as error:
            self._found.unchecked[named] = f"there is no simulation of {error}"
        except EngineFails as error:
            self._found.differing.setdefault(named, Mismatch(f"the engine would stop with an error: {error}"))
        return None

    def _output(self, end: Node, node: Any, inside: Any, wire: Wire) -> Any:
        """What leaves the engine, which the last layers may have cast or reshaped."""
        maker = nodes.producer(node) if isinstance(node, Node) else end
        actual = None if maker in self._found.unchecked or is_uninitialised(maker) else self._simulated(end, wire)
        if actual is None:
            return inside
        if isinstance(inside, Tensor) and inside.numel() == actual.numel() == 1 and inside.ndim != actual.ndim:
            self._whole.reshaped[maker] = mismatch(inside, actual, 0) or Mismatch("")
            inside = inside.reshape(actual.shape)
        if found := mismatch(like(inside, actual), actual, tolerance_of([inside, actual])):
            self._found.differing.setdefault(maker, found)
        return actual if isinstance(inside, Tensor) and inside.shape == actual.shape else inside


def _is_right_once_cast(expected: Tensor, actual: Tensor) -> bool:
    """An engine may hold an integer in a wider type or as a float, and cast it only as it leaves."""
    return not is_inexact(expected) and torch.equal(expected, actual.to(expected.dtype))


def _as_recorded(node: Node, value: Any) -> Any:
    """`truncate_double` hands an engine float32 where its graph has float64."""
    return value.double() if nodes.dtype(node) == torch.float64 else value


def _truncated(tensor: Tensor) -> Tensor:
    return tensor.float().double() if tensor.dtype == torch.float64 else tensor
