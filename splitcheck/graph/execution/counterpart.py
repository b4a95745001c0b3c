"""Running another program in a model's place: which of its inputs, outputs and steps are which of the model's."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node

from splitcheck.errors import UsageError
from splitcheck.graph import interface, nodes
from splitcheck.graph.dimensions import bounds_of
from splitcheck.graph.execution.on_host import Outcome, State, Visit, run_program, state_after

_COND = torch.ops.higher_order.cond


class Counterpart:
    def __init__(self, model: ExportedProgram, program: ExportedProgram, name: str) -> None:
        """Raises `UsageError` where the two differ in more than their floating-point types."""
        self.name = name
        self.program = program
        ours, theirs = _inputs(model), _inputs(program)
        if ours.keys() != theirs.keys():  # a rewritten `forward` may call them otherwise
            theirs = _in_order(theirs, ours)
        _require_alike("input", ours, theirs)
        self._inputs = list(ours), list(theirs)
        ours, theirs = interface.output_nodes(model), interface.output_nodes(program)
        if _has_no_names(ours) != _has_no_names(theirs):  # a file's own classes are read as tuples
            theirs = _in_order(theirs, ours)
        _require_alike("output", ours, theirs)
        self._outputs = list(ours), list(theirs)
        self.makers = theirs
        """Its node for each of the model's outputs."""
        conds = [each.graph.find_nodes(op="call_function", target=_COND) for each in (model, program)]
        self.twins = dict(zip(*conds, strict=True)) if len(conds[0]) == len(conds[1]) else {}
        """Its `cond` for each of the model's, where they have as many."""

    def run(self, inputs: list[Any], visit: Visit, state: State) -> Outcome:
        """Half precision is widened. Inputs and outputs are in the model's order. The buffers are those it changed."""
        given = map(_as_taken, nodes.user_inputs(self.program), _reordered(inputs, *self._inputs))
        outcome = run_program(self.program, list(given), visit, torch.float32, state)
        outputs = _reordered(outcome.outputs, *reversed(self._outputs))
        inputs = _reordered(outcome.inputs, *reversed(self._inputs))
        return Outcome(outputs, inputs, dict(state_after(self.program, outcome)))


def _inputs(program: ExportedProgram) -> dict[str, Any]:
    return {node.name: node for node in nodes.user_inputs(program)}


def _has_no_names(outputs: dict[str, Any]) -> bool:
    return all(name.startswith("output[") for name in outputs)


def _in_order(theirs: dict[str, Any], ours: dict[str, Any]) -> dict[str, Any]:
    """Under our names, if there are as many."""
    if len(theirs) != len(ours):
        return theirs
    return dict(zip(ours, theirs.values(), strict=True))


def _require_alike(kind: str, ours: dict[str, Any], theirs: dict[str, Any]) -> None:
    if ours.keys() != theirs.keys():
        raise UsageError(f"it has the {kind}s {', '.join(theirs)}, and the model has {', '.join(ours)}")
    for name in ours:
        own, other = nodes.value(ours[name]), nodes.value(theirs[name])
        fits = _takes(other, own) if kind == "input" else _gives(other, own)
        if not fits:
            raise UsageError(f"its {kind} {name} is {_in_words(other)}, and the model's is {_in_words(own)}")


def _takes(theirs: Any, ours: Any) -> bool:
    """Whatever may be given to the model."""
    if isinstance(ours, Tensor) or isinstance(theirs, Tensor):
        return _are_of_one_kind(theirs, ours) and all(map(_takes, theirs.shape, ours.shape))
    if not isinstance(theirs, torch.SymInt):
        return not isinstance(ours, torch.SymInt) and bool(ours == theirs)
    if not isinstance(ours, torch.SymInt):
        return isinstance(ours, int) and ours <= _largest(theirs)
    return max(bounds_of(ours)[0], 2) >= bounds_of(theirs)[0] and _largest(ours) <= _largest(theirs)


def _gives(theirs: Any, ours: Any) -> bool:
    """A dynamic size is compared once there is a value."""
    if isinstance(ours, Tensor) or isinstance(theirs, Tensor):
        if not _are_of_one_kind(theirs, ours):
            return False
        sizes = zip(theirs.shape, ours.shape, strict=True)
        return all(one == other for one, other in sizes if isinstance(one, int) and isinstance(other, int))
    is_symbolic = isinstance(ours, torch.SymInt | torch.SymFloat | torch.SymBool)
    return type(ours) is type(theirs) and (is_symbolic or ours == theirs)


def _are_of_one_kind(one: Any, other: Any) -> bool:
    if not isinstance(one, Tensor) or not isinstance(other, Tensor) or one.ndim != other.ndim:
        return False
    return one.dtype == other.dtype or (one.is_floating_point() and other.is_floating_point())


def _largest(size: torch.SymInt) -> float:
    return bounds_of(size)[1] or math.inf


def _in_words(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{nodes.dtype_name(value.dtype)}[{', '.join(map(_in_words, value.shape))}]"
    if isinstance(value, torch.SymInt):
        return f"{bounds_of(value)[0]} to {_largest(value):g}"
    return repr(value)


def _reordered(values: list[Any], names: list[str], wanted: list[str]) -> list[Any]:
    by_name = dict(zip(names, values, strict=True))
    return [by_name[name] for name in wanted]


def _as_taken(node: Node, value: Any) -> Any:
    if isinstance(value, Tensor) and nodes.dtype(node) == torch.float64:
        return value.double()
    if isinstance(value, Tensor) and value.is_floating_point():
        return value.float()
    return value
