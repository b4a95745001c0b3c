"""Steps whose result jumps when their input moves a little."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import Call
from splitcheck.graph.execution.difference import dense_tensors
from splitcheck.graph.operator_kinds import NMS, ROUNDINGS, is_ranking
from splitcheck.stages.verify.deciding.ties import Candidates, Choice
from splitcheck.stages.verify.traces import Excerpt, place_of

_WHOLE_STEPS = ROUNDINGS | nodes.packets("sign floor_divide heaviside")
_JUMPS = nodes.packets("remainder fmod frac threshold threshold_ hardshrink")
_NO_CHOICE = nodes.packets("isnan isinf isfinite isposinf isneginf view")
_ANY_ORDER = nodes.packets("sort argsort topk kthvalue median nanmedian mode")
_SMALLEST_FIRST = nodes.packets("argmin min cummin")
_RUNNING = nodes.packets("cummax cummin")
_JUMP = 10
"""A float has jumped if it has moved by this many times the rounding of its type."""


def is_choice(node: Node) -> bool:
    """Whether a small change in the node's input can flip its result, as in `argmax`, `round` or a comparison."""
    if not nodes.is_operator(node) or nodes.packet(node) in _NO_CHOICE:
        return False
    if is_ranking(node):
        return True
    if not any(map(nodes.is_float, node.all_input_nodes)):
        return False
    return _gives_whole_numbers(node) or nodes.packet(node) in _JUMPS


def _gives_whole_numbers(node: Node) -> bool:
    types = [tensor.dtype for tensor in nodes.tensors(node)]
    makes_integers = any("float" not in dtype and "complex" not in dtype for dtype in types)
    return makes_integers or nodes.packet(node) in _WHOLE_STEPS or bool(node.kwargs.get("rounding_mode"))


class Chosen(NamedTuple):
    choice: Choice
    how: Hashable
    """Equal for two steps that choose alike. Of a ranking, the regrets tell."""
    read: Excerpt

    def distance_to(self, other: "Chosen") -> float:
        if (self.how, self.read.count) != (other.how, other.read.count):
            return math.inf
        return other.read.error_of(self.read)


def chosen(call: Call, rounding: float) -> tuple[Any, Chosen | None]:
    """Runs the call, and gives its result and what it chose. Of several results, the last is the choice."""
    node = call.node
    candidates = _candidates(call)
    read = Excerpt.of(torch.cat([torch.zeros(1), *(given.flatten().float() for given in dense_tensors(call.args))]))
    result = call.run()
    tensors = dense_tensors(result)
    if not isinstance(result, Tensor):  # of a sort, the values move smoothly
        tensors = [tensor for tensor in tensors if not tensor.is_floating_point()]
    if not tensors:
        return result, None
    tolerance = 0 if _gives_whole_numbers(node) else _JUMP * rounding
    choice = Choice(place_of(node), tensors[-1].clone(), candidates, tolerance, nodes.op_name(node) == NMS)
    numbers = tuple(given for given in call.args if isinstance(given, int | float))
    how = choice.result.numel() if is_ranking(node) else (node.target, numbers)
    return result, Chosen(choice, how, read)


def orders_equal_values(call: Call, expected: Tensor, actual: Tensor) -> bool:
    """Whether two results of a sort differ only in the order of equal values, which PyTorch leaves open."""
    if nodes.packet(call.node) not in _ANY_ORDER or call.kwargs.get("stable") or not (among := _candidates(call)):
        return False
    regrets = among.regrets(expected, actual)
    return regrets is not None and not regrets.any()


def _candidates(call: Call) -> Candidates | None:
    node = call.node
    if nodes.op_name(node) == NMS:
        return Candidates(call.args[1].double())
    if not is_ranking(node):
        return None
    given = nodes.arguments(node) | nodes.by_name(node, call.args, call.kwargs)
    values = call.args[0].double()
    is_ascending = given.get("largest") is False or given.get("descending") is False
    if is_ascending or nodes.packet(node) in _SMALLEST_FIRST:
        values = -values
    if given.get("dim") is None or not values.ndim:
        return Candidates(values.flatten())
    return Candidates(values.movedim(given["dim"], -1), given["dim"] % values.ndim, nodes.packet(node) in _RUNNING)
