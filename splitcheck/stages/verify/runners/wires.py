"""An engine's TensorRT network, and the values on its wires."""

import operator
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from splitcheck.graph import nodes
from splitcheck.stages.verify.deciding.findings import Findings, Mismatch
from splitcheck.toolchain.engine import Engine
from splitcheck.toolchain.networks.network import Network
from splitcheck.toolchain.networks.simulation.evaluate import Evaluator
from splitcheck.toolchain.networks.simulation.gpu_kernels import Kernels
from splitcheck.toolchain.networks.simulation.layer import EngineFails, NotSimulated, Wire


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

    def __init__(self, defined: DefinedEngine, found: Findings, kernels: Kernels) -> None:
        self.known: dict[Wire, Tensor] = {}
        self._defined = defined
        self._found = found
        self._evaluator = Evaluator(defined.layers, kernels=kernels)

    def hold(self, wire: Any, value: Any) -> None:
        """A wire keeps its shape, where the value fits that."""
        if isinstance(wire, Wire):
            held = wire.holding(value)
            has_own_shape = wire in self.known and self.known[wire].numel() == held.numel()
            self.known[wire] = held.reshape(self.known[wire].shape) if has_own_shape else held

    def evaluate_forced(self, cond: Node, results: list[Any], is_first: bool) -> list[Tensor | None]:
        """The results of a `cond`, from one of its branches."""
        layers = self._defined.converted[cond].layers
        conditions = [layer.inputs[0] for layer in layers if layer.kind == "CONDITION"]
        predicates = {wire: self.evaluate(cond, wire) for wire in conditions[:1]}
        for wire in predicates:
            self.hold(wire, is_first)
        values = [self.evaluate(cond, result) for result in results]
        for wire, real in predicates.items():
            self.hold(wire, real)
        return values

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
            message = f"the engine would stop with an error: {error}"
            self._found.differing.setdefault(named, Mismatch(message, is_fatal=True))
        return None

    def release(self, node: Node) -> None:
        """Frees what no later node reads."""
        for wire in self._defined.last_read_by[node]:
            self.known.pop(wire, None)
