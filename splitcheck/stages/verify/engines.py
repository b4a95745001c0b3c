"""Each engine's layers against the lowered operators that they were made from.

The compiled model runs in PyTorch from end to end. At each operator of an engine, its layers are evaluated on
PyTorch's values of its inputs, so rounding cannot pile up or tip a later tie.
"""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import Call, is_uninitialised
from splitcheck.graph.execution.difference import largest_error
from splitcheck.graph.execution.on_host import CannotRun, run_graph
from splitcheck.stages.verify.closeness import Reference, like, mismatch, tolerance_of
from splitcheck.stages.verify.findings import Findings, Mismatch
from splitcheck.stages.verify.lowering import lowered_inputs
from splitcheck.toolchain.engine import Engine
from splitcheck.toolchain.networks.complaints import WEAK_TYPING
from splitcheck.toolchain.networks.network import Network
from splitcheck.toolchain.networks.simulation.evaluate import Evaluator
from splitcheck.toolchain.networks.simulation.layer import HELD_AS, EngineFails, NotSimulated, Wire
from splitcheck.toolchain.partitioning.partition import Partitioner, Scenario


def check_engines(partitioner: Partitioner, scenario: Scenario, inputs: list[Any]) -> Findings:
    found, reshaped = Findings(), dict[Node, Mismatch]()

    def visit(call: Call) -> Any:
        return (
            _EngineCheck(call.target, found, reshaped).run(call.args) if isinstance(call.target, Engine) else call.run()
        )

    given = lowered_inputs(partitioner.lowered, inputs)
    with partitioner.compiled(scenario) as compiled:
        try:
            if isinstance(compiled, Engine):
                outputs = _EngineCheck(compiled, found, reshaped).run(tuple(given))
            else:
                outputs = run_graph(compiled, given, visit)  # type: ignore[arg-type]
        except CannotRun as error:
            found.unchecked[error.node] = f"it does not run on the CPU ({error})"
            return found
    recorded = map(nodes.value, tree_leaves(partitioner.lowered.module.graph.output_node().args[0]))
    if any(_rank(a) != _rank(b) for a, b in zip(recorded, tree_leaves(outputs), strict=False)):
        found.differing = found.differing or reshaped
    return found


def _rank(value: Any) -> int:
    return getattr(value, "ndim", 0)


class _EngineCheck:
    def __init__(self, engine: Engine, found: Findings, reshaped: dict[Node, Mismatch]) -> None:
        """`reshaped` gets the outputs that are one right number of the wrong rank, which may not matter later."""
        self._engine, self._found, self._reshaped = engine, found, reshaped
        self._network = Network(engine)
        self._converted = self._network.converted
        self._unconverted = self._network.unchecked | self._network.failed
        self._evaluator = Evaluator(layer for each in self._converted.values() for layer in each.layers)
        self._known: dict[Wire, Tensor] = {}
        self._last_reader = {
            wire: node
            for node, each in self._converted.items()
            for wire in (*(wire for layer in each.layers for wire in layer.inputs), *tree_leaves(each.result))
            if isinstance(wire, Wire)
        }
        self._done: set[Node] = set()

    def run(self, inputs: tuple[Any, ...]) -> Any:
        placeholders = self._engine.source.graph.find_nodes(op="placeholder")
        for node, value in zip(placeholders, inputs, strict=True):
            if isinstance(wire := self._converted[node].result, Wire):
                self._known[wire] = wire.holding(value)
        recorded = [_as_recorded(node, value) for node, value in zip(placeholders, inputs, strict=True)]
        outputs, structure = tree_flatten(run_graph(self._engine.source, recorded, self._visit))
        end = self._engine.source.graph.output_node()
        leaving = zip(tree_leaves(end.args[0]), outputs, tree_leaves(self._converted[end].result), strict=False)
        return tree_unflatten([self._judged_output(end, *each) for each in leaving], structure)

    def _visit(self, call: Call) -> Any:
        node = call.node
        if node not in self._converted or not nodes.is_operator(node):  # a branch is judged with its `cond`
            return call.run()
        reference = Reference(call)
        for index, result in self._used_results(node):
            if isinstance(reference.leaves[index], Tensor | int | float):
                self._judge(node, reference, index, result)
            else:
                self._found.unchecked[node] = f"PyTorch's CPU kernel does not give its result {index}"
        self._done.add(node)
        self._known = {
            wire: value for wire, value in self._known.items() if self._last_reader.get(wire, node) not in self._done
        }
        return tree_map_only(Tensor, _truncated, reference.result)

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

    def _judge(self, node: Node, reference: Reference, index: int, result: Any) -> None:
        expected = reference.leaves[index]
        actual = None if is_uninitialised(node) else self._simulated(node, result)
        if actual is not None:
            if actual.numel() == torch.as_tensor(expected).numel():  # only the engine's outputs need PyTorch's shape
                shaped = actual.reshape(torch.as_tensor(expected).shape)
            else:
                shaped = actual
            found = reference.mismatch(index, shaped)
            if found and _is_right_once_cast(expected, shaped):
                return  # whether this matters shows in what reads it, so the engine's value stays
            if found and reference.is_random:
                self._found.unchecked[node] = "the engine draws its random numbers in another way"
            elif found and self._is_right_in_float32(node, reference, index, result):
                self._found.unchecked[node] = f"it is right in float32 and wrong in half precision; {WEAK_TYPING}"
            elif found:
                self._found.differing.setdefault(node, found)
            else:
                self._found.max_error = max(self._found.max_error, largest_error(like(expected, shaped), shaped))
        if isinstance(result, Wire) and not (actual is not None and self._is_shared(result, node)):
            held = result.holding(expected)
            self._known[result] = held.reshape(actual.shape) if actual is not None and shaped is not actual else held

    def _is_right_in_float32(self, node: Node, reference: Reference, index: int, result: Any) -> bool:
        """Whether a weakly typed TensorRT could give the right value, by running the layers in float32."""
        if not self._network.is_weakly_typed or not isinstance(result, Wire):
            return False
        layers = self._converted[node].layers
        made = {wire for layer in layers for wire in layer.outputs}
        known = {wire: value for wire, value in self._known.items() if wire not in made}
        every_layer = (layer for converted in self._converted.values() for layer in converted.layers)
        wide = Evaluator(every_layer, HELD_AS | dict.fromkeys(("HALF", "BF16"), torch.float32)).value(result, known)
        expected = torch.as_tensor(reference.leaves[index])
        return wide.numel() == expected.numel() and not reference.mismatch(index, wide.reshape(expected.shape))

    def _is_shared(self, wire: Wire, node: Node) -> bool:
        """Whether the converter handed on a wire that it was given."""
        return not any(wire in layer.outputs for layer in self._converted[node].layers)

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

    def _judged_output(self, end: Node, node: Any, expected: Any, wire: Wire) -> Any:
        maker = nodes.producer(node) if isinstance(node, Node) else end
        actual = None if maker in self._found.unchecked or is_uninitialised(maker) else self._simulated(end, wire)
        if actual is None:
            return expected
        if isinstance(expected, Tensor) and expected.numel() == actual.numel() == 1 and expected.ndim != actual.ndim:
            self._reshaped[maker] = mismatch(expected, actual, 0) or Mismatch("")
            expected = expected.reshape(actual.shape)
        if found := mismatch(like(expected, actual), actual, tolerance_of([expected])):
            self._found.differing.setdefault(maker, found)
        return expected


def _is_right_once_cast(expected: Any, actual: Tensor) -> bool:
    """An engine may hold an integer in a wider type or as a float, and cast it only as it leaves."""
    wanted = torch.as_tensor(expected)
    return not wanted.is_floating_point() and torch.equal(wanted, actual.to(wanted.dtype))


def _as_recorded(node: Node, value: Any) -> Any:
    """`truncate_double` hands an engine float32 where its graph has float64."""
    return value.double() if nodes.dtype(node) == torch.float64 else value


def _truncated(tensor: Tensor) -> Tensor:
    return tensor.float().double() if tensor.dtype == torch.float64 else tensor
