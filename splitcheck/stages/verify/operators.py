"""Holding each operator in an engine to PyTorch's result, on the values that the engine gave it.

So one that is converted wrongly is named even where the outputs hide it, and no error from before counts against it.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import HALVES, Call, is_uninitialised, widened
from splitcheck.graph.execution.difference import is_inexact, largest_error
from splitcheck.graph.execution.on_host import NO_STATE, CannotRun, run_graph
from splitcheck.stages.verify.closeness import Reference, like, mismatch, tolerance_of
from splitcheck.stages.verify.findings import Findings, Mismatch
from splitcheck.stages.verify.original import OriginalRun
from splitcheck.stages.verify.simulated import DefinedEngine, SimulatedModel, WireValues
from splitcheck.stages.verify.subject import Subject
from splitcheck.stages.verify.traces import dense_tensors, peak
from splitcheck.stages.verify.undefined_behaviour import partial_sums_overflow
from splitcheck.toolchain.networks.complaints import WEAK_TYPING
from splitcheck.toolchain.networks.simulation.evaluate import Evaluator
from splitcheck.toolchain.networks.simulation.layer import HELD_AS, EngineFails, NotSimulated, Wire

_IN_FLOAT32 = HELD_AS | dict.fromkeys(("HALF", "BF16"), torch.float32)


def check_operators(model: SimulatedModel, original: OriginalRun) -> Findings:
    whole = _WholeModel(model.subject, original)
    try:
        outcome = model.call(original.case.inputs, NO_STATE, whole.run_engine, whole.run_operator)
    except CannotRun as error:
        whole.found.unchecked[error.node] = f"it does not run on the CPU ({error})"
        return whole.found
    recorded = tree_leaves(model.subject.lowered.module.graph.output_node().args[0])
    has_wrong_rank = (
        _rank(nodes.value(node)) != _rank(value) for node, value in zip(recorded, outcome.outputs, strict=False)
    )
    if any(has_wrong_rank) and not whole.found.differing:
        whole.found.differing = whole.reshaped
    return whole.found


def _rank(value: Any) -> int:
    return getattr(value, "ndim", 0)


class _WholeModel:
    def __init__(self, subject: Subject, original: OriginalRun) -> None:
        self.found = Findings()
        self.reshaped: dict[Node, Mismatch] = {}
        """Outputs of engines that are one right number of the wrong rank, which may not matter later."""
        self._subject = subject
        self._original = original
        self._has_overflowed = False

    def run_engine(self, defined: DefinedEngine, inputs: list[Any]) -> Any:
        return _OneEngine(defined, self).run(inputs)

    def run_operator(self, call: Call) -> Any:
        result = self.steered(call).run()
        self.watch_for_overflow(call.node, result)
        return result

    def steered(self, call: Call) -> Call:
        return self._original.case.steered(call, self._subject.original_of(call.node))

    def watch_for_overflow(self, node: Node, result: Any) -> None:
        original = self._subject.original_of(node)
        if original is None or self._original.peaks.get(original, math.inf) == math.inf:
            return
        halves = [tensor for tensor in dense_tensors(result) if tensor.dtype in HALVES]
        self._has_overflowed |= any(peak(tensor) == math.inf for tensor in halves)

    def has_overflowed_into(self, call: Call) -> bool:
        """Whether a call reads NaN or infinity after an overflow, so that nothing it gives is its own fault."""
        floats = [value for value in tree_leaves(call.args) if isinstance(value, Tensor) and value.is_floating_point()]
        return self._has_overflowed and not all(value.isfinite().all() for value in floats)


class _OneEngine:
    def __init__(self, defined: DefinedEngine, whole: _WholeModel) -> None:
        self._defined = defined
        self._converted = defined.converted
        self._whole = whole
        self._found = whole.found
        self._wires = WireValues(defined, whole.found)

    def run(self, inputs: list[Any]) -> Any:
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
            return call.run()
        result = self._judged(call) if nodes.is_operator(node) else call.run()
        self._whole.watch_for_overflow(node, result)
        self._wires.release(node)
        return result

    def _judged(self, call: Call) -> Any:
        """The engine's result for one operator, in the form that PyTorch gives it."""
        node = call.node
        steered = self._whole.steered(call)
        reference = Reference(steered)
        leaves, structure = tree_flatten(tree_map_only(Tensor, _truncated, reference.result))
        if steered is not call:
            self._wires.hold(self._converted[node.all_input_nodes[0]].result, steered.args[0])
        for index, result in self._defined.used_results(node):
            if isinstance(leaves[index], Tensor | int | float):
                leaves[index] = self._leaf(reference, index, leaves[index], result)
            else:
                self._found.unchecked[node] = f"PyTorch's CPU kernel does not give its result {index}"
        if steered is not call:
            self._wires.hold(self._converted[node.all_input_nodes[0]].result, call.args[0])
        if not self._defined.engine.settings.use_fp32_acc and partial_sums_overflow(call, reference.result):
            self._found.overflowing_sums.append(node)
        return tree_unflatten(leaves, structure)

    def _leaf(self, reference: Reference, index: int, expected: Any, result: Any) -> Any:
        """Judges one result, and gives the value to go on with: the engine's, or else PyTorch's where it has none."""
        node = reference.call.node
        wanted = torch.as_tensor(expected)
        actual = None if is_uninitialised(node) else self._wires.evaluate(node, result)
        if actual is not None and actual.numel() == wanted.numel():  # only the engine's outputs need PyTorch's shape
            actual = actual.reshape(wanted.shape)
        if actual is not None and _is_right_once_cast(wanted, actual):
            return expected  # whether the type matters shows in what reads it
        is_right = actual is not None and self._judge(reference, index, actual, result)
        if actual is not None and is_right and isinstance(expected, Tensor) and not torch.equal(expected, actual):
            expected = torch.empty_like(expected).copy_(actual)
        if actual is None or (actual.shape != wanted.shape and isinstance(result, Wire)):
            self._wires.known.pop(result, None)
        made_here = [wire for layer in self._converted[node].layers for wire in layer.outputs]
        if actual is None or (isinstance(result, Wire) and result in made_here):
            self._wires.hold(result, expected)
        return expected

    def _judge(self, reference: Reference, index: int, actual: Tensor, result: Any) -> bool:
        """Puts what is wrong on record, and says whether the run can go on with the engine's value."""
        node = reference.call.node
        expected = like(reference.leaves[index], actual)
        found = reference.mismatch(index, actual)
        if not found:
            error = largest_error(expected, actual) if is_inexact(expected) else 0
            self._found.max_error = max(self._found.max_error, error)
        elif reference.is_random:
            self._found.unchecked[node] = "the engine draws its random numbers in another way"
            return False
        elif self._whole.has_overflowed_into(reference.call):
            pass  # the outputs say whether it matters
        elif not self._is_right_in_float32(reference, index, result):
            self._found.differing.setdefault(node, found)
        elif self._defined.network.is_weakly_typed:
            self._found.unchecked[node] = f"it is right in float32 and wrong in half precision; {WEAK_TYPING}"
            return False
        return expected.shape == actual.shape and not torch.as_tensor(reference.leaves[index]).is_complex()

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
            self._whole.reshaped[maker] = mismatch(inside, actual, 0) or Mismatch("")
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
