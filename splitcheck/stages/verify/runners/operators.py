"""Running one engine. Each operator's layers are held to PyTorch's result, on the values that the engine gave them.

So one that is converted wrongly is named even where the outputs hide it, and no error from before counts against it.
The run goes on with the engine's value, and with PyTorch's only where the engine has none.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import Call, is_uninitialised, widened
from splitcheck.graph.execution.difference import is_inexact
from splitcheck.graph.execution.hidden_values import partial_sums_overflow
from splitcheck.graph.execution.on_host import run_graph
from splitcheck.stages.verify.deciding.closeness import like, mismatch, tolerance_of
from splitcheck.stages.verify.deciding.findings import Mismatch
from splitcheck.stages.verify.runners.kernel import Reference
from splitcheck.stages.verify.runners.run import Run
from splitcheck.stages.verify.runners.wires import DefinedEngine, WireValues
from splitcheck.stages.verify.traces import place_of
from splitcheck.toolchain.networks.complaints import WEAK_TYPING
from splitcheck.toolchain.networks.network import FROZEN
from splitcheck.toolchain.networks.simulation.evaluate import Evaluator
from splitcheck.toolchain.networks.simulation.gpu_kernels import Kernels
from splitcheck.toolchain.networks.simulation.layer import HELD_AS, EngineFails, NotSimulated, Wire

_IN_FLOAT32 = HELD_AS | dict.fromkeys(("HALF", "BF16"), torch.float32)


class EngineRun:
    def __init__(
        self,
        defined: DefinedEngine,
        run: Run,
        kernels: Kernels,
        steered: Callable[[Call], Call],
        observed: Callable[[Node, Any], Any],
        reshaped: dict[Node, Mismatch],
    ) -> None:
        """`reshaped` gets the outputs that are one right number of the wrong rank, which may not matter later."""
        self._defined = defined
        self._converted = defined.converted
        self._run = run
        self._found = run.operators
        self._is_judged = kernels == Kernels.EXACT
        self._steered = steered
        self._observed = observed
        self._reshaped = reshaped
        self._wires = WireValues(defined, run.operators, kernels)

    def outputs(self, inputs: list[Any]) -> Any:
        source = self._defined.engine.source
        placeholders = source.graph.find_nodes(op="placeholder")
        for node, value in zip(placeholders, inputs, strict=True):
            self._wires.hold(self._converted[node].result, value)
        recorded = list(map(_as_recorded, placeholders, inputs))
        outputs, structure = tree_flatten(run_graph(source, recorded, self._visit))
        end = source.graph.output_node()
        leaving = zip(tree_leaves(end.args[0]), outputs, tree_leaves(self._converted[end].result), strict=False)
        return tree_unflatten([self._output(end, *output) for output in leaving], structure)

    def _visit(self, call: Call) -> Any:
        node = call.node
        if node not in self._converted:  # what is inside a branch is judged with its `cond`
            return self._observed(node, call.run())
        result = self._result(call) if nodes.is_operator(node) else call.run()
        observed = self._observed(node, result)
        if observed is not result:
            self._wires.hold(self._converted[node].result, observed)
        self._wires.release(node)
        return observed

    def _result(self, call: Call) -> Any:
        """The engine's result for one operator, in the form that PyTorch gives it."""
        node = call.node
        steered = self._steered(call)
        results = dict(self._defined.used_results(node))
        actuals = self._evaluated(call, steered, list(results.values()))
        reference = Reference(steered)
        leaves, structure = tree_flatten(tree_map_only(Tensor, _truncated, reference.result))
        for (index, result), actual in zip(results.items(), actuals, strict=True):
            if isinstance(leaves[index], Tensor | int | float):
                leaves[index] = self._leaf(reference, index, leaves[index], actual, result)
            else:
                self._found.unchecked[node] = f"PyTorch's CPU kernel does not give its result {index}"
        if not self._defined.engine.settings.use_fp32_acc and partial_sums_overflow(call, reference.result):
            risk = f"the partial sums of {place_of(node)} overflow if a GPU adds in float16"
            self._run.risks.setdefault("use_fp32_acc", risk)
        self._run.watch_scores(call)
        return tree_unflatten(leaves, structure)

    def _evaluated(self, call: Call, steered: Call, results: list[Any]) -> list[Tensor | None]:
        if is_uninitialised(call.node):
            return [None] * len(results)
        if steered is not call:
            return self._wires.evaluate_forced(call.node, results, steered.args[0])
        return [self._wires.evaluate(call.node, result) for result in results]

    def _leaf(self, reference: Reference, index: int, expected: Any, actual: Tensor | None, result: Any) -> Any:
        """Judges one result, and gives the value to go on with."""
        wanted = torch.as_tensor(expected)
        if actual is not None and actual.numel() == wanted.numel():  # only the engine's outputs need PyTorch's shape
            actual = actual.reshape(wanted.shape)
        if actual is not None and _is_right_once_cast(wanted, actual):
            return expected  # whether the type matters shows in what reads it
        if actual is not None and self._is_judged:
            self._judge(reference, index, actual, result)
        if actual is None or actual.shape != wanted.shape or reference.call.node in self._found.unchecked:
            self._wires.hold(result, expected)
            return expected
        if not isinstance(expected, Tensor):
            return type(expected)(actual.item())
        if actual.dtype == expected.dtype and actual.stride() == expected.stride():
            return actual
        return torch.empty_like(expected).copy_(actual)

    def _judge(self, reference: Reference, index: int, actual: Tensor, result: Any) -> None:
        node = reference.call.node
        found = reference.mismatch(index, actual)
        if node in self._defined.network.frozen:
            self._found.differing.setdefault(node, Mismatch(f"{FROZEN}, so every call gets the same"))
        elif not found:
            self._found.max_error = max(self._found.max_error, reference.largest_error)
        elif reference.is_random:
            self._found.unchecked[node] = "the engine draws its random numbers in another way"
        elif self._has_overflowed_into(reference.call) and not found.is_fatal:
            pass  # the outputs say whether it matters
        elif not self._is_right_in_float32(reference, index, result):
            self._found.differing.setdefault(node, found)
        elif self._defined.network.is_weakly_typed:
            self._found.unchecked[node] = f"it is right in float32 and wrong in half precision; {WEAK_TYPING}"

    def _has_overflowed_into(self, call: Call) -> bool:
        """Whether a call reads NaN or infinity after an overflow, so that nothing it gives is its own fault."""
        floats = [value for value in tree_leaves(call.args) if isinstance(value, Tensor) and value.is_floating_point()]
        return bool(self._run.overflowed) and not all(value.isfinite().all() for value in floats)

    def _is_right_in_float32(self, reference: Reference, index: int, result: Any) -> bool:
        """Whether the node's layers give the right value once they run in float32, and so lack only precision."""
        layers = self._converted[reference.call.node].layers
        made = {wire for layer in layers for wire in layer.outputs}
        if not isinstance(result, Wire) or not any(wire.dtype in ("HALF", "BF16") for wire in made):
            return False
        known = {wire: widened(value, torch.float32) for wire, value in self._wires.known.items() if wire not in made}
        try:
            wide = Evaluator(self._defined.layers, _IN_FLOAT32).value(result, known)
        except (NotSimulated, EngineFails):
            return False
        expected = torch.as_tensor(reference.leaves[index])
        if wide.numel() != expected.numel():
            return False
        return not reference.mismatch(index, wide.reshape(expected.shape).to(expected.dtype))

    def _output(self, end: Node, node: Any, inside: Any, wire: Wire) -> Any:
        """What leaves the engine, which the last layers may have cast or reshaped."""
        maker = nodes.producer(node) if isinstance(node, Node) else end
        if maker in self._found.unchecked or is_uninitialised(maker):
            actual = None
        else:
            actual = self._wires.evaluate(end, wire)
        if actual is None:
            return inside
        if isinstance(inside, Tensor) and inside.numel() == actual.numel() == 1 and inside.ndim != actual.ndim:
            self._reshaped[maker] = mismatch(inside, actual, 0) or Mismatch("")
            inside = inside.reshape(actual.shape)
        if found := mismatch(like(inside, actual), actual, tolerance_of([inside, actual])):
            self._found.differing.setdefault(maker, found)
        if isinstance(inside, Tensor) and inside.shape == actual.shape:
            return actual
        return inside


def _is_right_once_cast(expected: Tensor, actual: Tensor) -> bool:
    """An engine may hold an integer in a wider type or as a float, and cast it only as it leaves."""
    return not is_inexact(expected) and torch.equal(expected, actual.to(expected.dtype))


def _as_recorded(node: Node, value: Any) -> Any:
    """`truncate_double` hands an engine float32 where its graph has float64."""
    if nodes.dtype(node) == torch.float64:
        return value.double()
    return value


def _truncated(tensor: Tensor) -> Tensor:
    if tensor.dtype == torch.float64:
        return tensor.float().double()
    return tensor
