"""Finding the value of a wire from those that are known. The layers may come in any order.

Only the layers that a value needs are run, so the branch of a conditional that is not taken never is.
"""

import itertools
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping

import torch
from torch import Tensor

from splitcheck.errors import SplitcheckError, brief, raise_if_out_of_resources
from splitcheck.toolchain.networks.simulation import (
    indexing,
    pointwise,
    quantization,
    reductions,
    sampling,
    shapes,
    windows,
)
from splitcheck.toolchain.networks.simulation.gpu_kernels import Kernels
from splitcheck.toolchain.networks.simulation.layer import HELD_AS, EngineFails, Layer, NotSimulated, Wire

Values = MutableMapping[Wire, Tensor]
_MOVING = shapes.LAYERS | indexing.LAYERS | {"CONDITIONAL_INPUT": shapes.LAYERS["IDENTITY"]}
_COMPUTING = pointwise.LAYERS | reductions.LAYERS | windows.LAYERS | sampling.LAYERS | quantization.LAYERS
"""These work in float32 on half-precision inputs, and round once."""
_CONTROLLING = ("CONDITIONAL_OUTPUT", "LOOP_OUTPUT")


class Evaluator:
    def __init__(
        self, layers: Iterable[Layer], held_as: Mapping[str, torch.dtype] = HELD_AS, kernels: Kernels = Kernels.EXACT
    ) -> None:
        self._held_as = held_as
        self._kernels = kernels
        self._maker: dict[Wire, Layer] = {}
        self._members: dict[object, list[Layer]] = {}  # the boundary layers of each loop and conditional
        for layer in layers:
            self._maker |= dict.fromkeys(layer.outputs, layer)
            if layer.kind in ("TRIP_LIMIT", "RECURRENCE", "ITERATOR"):
                self._members.setdefault(layer.options.loop, []).append(layer)
            elif layer.kind == "CONDITION":
                self._members[layer.options.conditional] = [layer]

    def value(self, wire: Wire | None, known: Values) -> Tensor:
        """What is computed on the way is added to `known`. A deep network would overflow a recursion."""
        assert wire
        pending = [wire]
        while pending:
            if pending[-1] in known:
                pending.pop()
                continue
            layer = self._maker.get(pending[-1])
            if layer is None or layer.kind in ("RECURRENCE", "ITERATOR"):
                raise NotSimulated("a value from a node that was not converted, or from inside a loop")
            needed = () if layer.kind in _CONTROLLING else layer.inputs
            if missing := [source for source in needed if source and source not in known]:
                pending += missing
            else:
                known.update(self._outputs(layer, known))
        return known[wire]

    def _outputs(self, layer: Layer, known: Values) -> dict[Wire, Tensor]:
        try:
            results = self._run(layer, known)
        except (NotSimulated, EngineFails, SplitcheckError):
            raise
        except Exception as error:
            raise_if_out_of_resources(error)
            raise NotSimulated(f"this use of a {layer.kind} layer ({brief(error)})") from error
        outputs = dict(zip(layer.outputs, results if isinstance(results, tuple) else (results,), strict=True))
        for wire, result in outputs.items():
            if not _fits(result, wire):  # TensorRT's own inference is a check on the rules here
                raise NotSimulated(f"a {layer.kind} layer of the shape {wire.shape}, which gave {tuple(result.shape)}")
        return {wire: result.to(self._held_as[wire.dtype]) for wire, result in outputs.items()}

    def _run(self, layer: Layer, known: Values) -> Tensor | tuple[Tensor, ...]:
        if layer.kind == "LOOP_OUTPUT":
            return self._loop_output(layer, known)
        if layer.kind == "CONDITIONAL_OUTPUT":
            (condition,) = self._members[layer.options.conditional]
            return self.value(layer.inputs[0 if self.value(condition.inputs[0], known) else 1], known)
        inputs = [known[given] if given else None for given in layer.inputs]
        rule = _MOVING.get(layer.kind)
        if layer.kind in _COMPUTING:
            rule = _COMPUTING[layer.kind]
            inputs = list(map(_widened, inputs))
        if rule is None:
            raise NotSimulated("a plugin" if "PLUGIN" in layer.kind else f"a {layer.kind} layer")
        if self._kernels.applies_to(layer):
            return self._kernels.run(rule, layer, inputs)
        results: Tensor | tuple[Tensor, ...] = rule(layer, *inputs)
        return results

    def _loop_output(self, output: Layer, known: Values) -> Tensor:
        members = self._members[output.options.loop]
        kind = output.options.kind.name
        limits = {member.options.kind.name: member.inputs[0] for member in members if member.kind == "TRIP_LIMIT"}
        recurrences = [member for member in members if member.kind == "RECURRENCE"]
        iterators = [member for member in members if member.kind == "ITERATOR"]
        state = {recurrence.outputs[0]: self.value(recurrence.inputs[0], known) for recurrence in recurrences}
        collected = []
        trips: Iterable[int] = itertools.count()
        if "COUNT" in limits:
            trips = range(int(self.value(limits["COUNT"], known)))
        for trip in trips:
            scope = ChainMap(dict(state), known)  # what one trip computes is gone in the next
            for iterator in iterators:
                index = -1 - trip if iterator.options.reverse else trip
                scope[iterator.outputs[0]] = self.value(iterator.inputs[0], known).select(iterator.options.axis, index)
            if "WHILE" in limits and not self.value(limits["WHILE"], scope):
                break
            if kind != "LAST_VALUE":
                collected.append(self.value(output.inputs[0], scope))
            state = {recurrence.outputs[0]: self.value(recurrence.inputs[1], scope) for recurrence in recurrences}
        if kind == "LAST_VALUE":
            return self.value(output.inputs[0], state)
        if not collected:
            return torch.empty([max(size, 0) for size in output.outputs[0].shape or ()])
        collected += [torch.zeros_like(collected[0])] * (int(self.value(output.inputs[1], known)) - len(collected))
        return torch.stack(collected[::-1] if kind == "REVERSE" else collected, output.options.axis)


def _widened(value: Tensor | None) -> Tensor | None:
    if value is not None and value.dtype in (torch.float16, torch.bfloat16):
        return value.float()
    return value


def _fits(value: Tensor, wire: Wire) -> bool:
    if wire.shape is None:
        return True
    return len(wire.shape) == value.ndim and all(a in (b, -1) for a, b in zip(wire.shape, value.shape, strict=True))
