"""Steps whose result jumps when their input moves a little, and whether such a jump is a near tie."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import Call
from splitcheck.graph.execution.difference import largest_finite
from splitcheck.graph.nodes import aten
from splitcheck.graph.operator_kinds import NMS, ROUNDINGS, is_ranking
from splitcheck.stages.verify.traces import dense_tensors

RARE = 0.01
"""The largest share of a step's results that may flip. One flip is always rare."""
MEAN_REGRET = 0.03
WORST_REGRET = 0.15
"""How much worse a changed pick may be, as a share of the lead that the best candidate has over the median one."""
_WHOLE_STEPS = ROUNDINGS | nodes.packets("sign floor_divide heaviside")
_JUMPS = nodes.packets("remainder fmod frac threshold threshold_ hardshrink")
_NO_CHOICE = nodes.packets("isnan isinf isfinite isposinf isneginf view")
_ANY_ORDER = nodes.packets("sort argsort topk kthvalue median nanmedian mode")
_SMALLEST_FIRST = nodes.packets("argmin min cummin")
_MASK = 9000
"""A candidate this large, and a hundred times as large as the best, has been masked."""


def is_choice(node: Node) -> bool:
    """Whether a small change in the node's input can flip its result, as in `argmax`, `round` or a comparison."""
    if not nodes.is_operator(node) or nodes.packet(node) in _NO_CHOICE:
        return False
    if is_ranking(node):
        return True
    if not any(map(nodes.is_float, node.all_input_nodes)):
        return False
    makes_integers = any(
        "float" not in tensor.dtype and "complex" not in tensor.dtype for tensor in nodes.tensors(node)
    )
    return (
        makes_integers
        or _gives_whole_numbers(node)
        or nodes.packet(node) in _JUMPS
        or "quantize" in nodes.op_name(node)
    )


def _gives_whole_numbers(node: Node) -> bool:
    return nodes.packet(node) in _WHOLE_STEPS or bool(node.kwargs.get("rounding_mode"))


@dataclass(frozen=True)
class Flips:
    """How the compiled model's choices at one step differ from the original's."""

    node: Node
    count: int
    total: int
    is_ranking: bool
    objection: str | None
    """Why they are no near ties."""


@dataclass(frozen=True)
class Candidates:
    """What a ranking chose among."""

    values: Tensor
    """With the candidates along the last axis, and the best the largest."""
    axis: int | None
    """Where the picks lie in the ranking's result. None where it is flat."""

    @classmethod
    def of(cls, call: Call) -> "Candidates | None":
        if nodes.op_name(call.node) == NMS:
            return cls(call.args[1].double(), None)
        if not is_ranking(call.node):
            return None
        given = nodes.arguments(call.node) | nodes.by_name(call.node, call.args, call.kwargs)
        values = call.args[0].double()
        is_ascending = given.get("largest") is False or given.get("descending") is False
        if is_ascending or nodes.packet(call.node) in _SMALLEST_FIRST:
            values = -values
        if given.get("dim") is None or not values.ndim:
            return cls(values.flatten(), None)
        return cls(values.movedim(given["dim"], -1), given["dim"] % values.ndim)

    def rows(self, indices: Tensor) -> Tensor:
        """A ranking's result, laid out as `values` is."""
        if self.axis is None:
            return indices.flatten().long()
        if indices.ndim < self.values.ndim:
            return indices.unsqueeze(-1).long()
        return indices.movedim(self.axis, -1).long()

    def are_valid(self, picks: Tensor) -> bool:
        return bool(((picks >= 0) & (picks < self.values.shape[-1])).all())

    def regrets(self, expected: Tensor, actual: Tensor) -> Tensor:
        """For each pick that has changed: how far its candidate is from the original's, against their spread."""
        if torch.equal(expected, actual):
            return torch.empty(0)
        wanted = self.values.gather(-1, expected)
        got = self.values.gather(-1, actual)
        gaps = (wanted - got).abs().where(wanted != got, 0)
        return (gaps / self._lead(wanted).clamp(min=1e-300))[expected != actual].nan_to_num(torch.inf)

    def _lead(self, picked: Tensor) -> Tensor:
        """Of the best candidate over the median one, or over the last pick if that lies further down.

        A row in which that is small gets the mean of all rows.
        """
        finite = self.values.where(self.values.isfinite(), -torch.inf)
        best = finite.amax(-1, keepdim=True)
        mask_size = (100 * best.abs()).clamp(min=_MASK)
        median = finite.where(finite.abs() <= mask_size, torch.nan).nanmedian(-1, keepdim=True).values
        last = picked.where(picked.abs() <= mask_size, best).amin(-1, keepdim=True)
        lead = (best - median.minimum(last)).nan_to_num(0, 0, 0)
        return lead.clamp(min=float(lead.mean()))


def orders_equal_values(call: Call, expected: Tensor, actual: Tensor) -> bool:
    """Whether two results of a sort differ only in the order of equal values, which PyTorch leaves open."""
    if nodes.packet(call.node) not in _ANY_ORDER or call.kwargs.get("stable") or not (among := Candidates.of(call)):
        return False
    wanted = among.rows(expected)
    got = among.rows(actual)
    if not among.are_valid(got) or _has_repeats(got):
        return False
    return not among.regrets(wanted, got).any()


def _has_repeats(picks: Tensor) -> bool:
    return bool((picks.sort().values.diff() == 0).any())


@dataclass(frozen=True)
class Choice:
    """What the original chose at one step."""

    node: Node
    results: list[Tensor]
    candidates: Candidates | None

    @classmethod
    def of(cls, call: Call) -> tuple["Choice", Any]:
        """Runs the call, and also gives its result."""
        candidates = Candidates.of(call)
        result = call.run()
        tensors = dense_tensors(result)
        if len(tree_leaves(result)) > 1:  # of a sort, the values move smoothly
            tensors = [tensor for tensor in tensors if not tensor.is_floating_point()]
        if candidates:
            tensors = tensors[-1:]
        return cls(call.node, [tensor.clone() for tensor in tensors], candidates), result

    def restored(self, actual: Tensor, tolerance: float) -> tuple[Tensor, Flips | None]:
        """The compiled model's result, with the original's choice wherever it has flipped."""
        expected = self._counterpart(actual)
        if expected is None:
            return actual, None
        if expected.numel() != actual.numel():
            return expected.to(actual.dtype), self._selection_flips(expected, actual)
        shaped = actual.reshape(expected.shape)
        flipped = self._flipped(expected, shaped, tolerance)
        if not flipped.any():
            return actual, None
        restored = expected.to(actual.dtype).where(flipped, shaped).reshape(actual.shape)
        count = int(flipped.sum())
        if self.candidates:
            objection = self._ranking_objection(self.candidates.rows(expected), self.candidates.rows(shaped))
        else:
            objection = _rarity_objection(count, flipped.numel())
        return restored, Flips(self.node, count, flipped.numel(), self.candidates is not None, objection)

    def _counterpart(self, actual: Tensor) -> Tensor | None:
        """Of several results, the value is taken to be the one that it is most like."""
        same_kind = [result for result in self.results if result.is_floating_point() == actual.is_floating_point()]
        alike = [result for result in same_kind if result.numel() == actual.numel()]
        if not alike:
            if same_kind and nodes.op_name(self.node) == NMS:
                return same_kind[0]
            return None
        return min(alike, key=lambda result: int((result.flatten() != actual.flatten()).sum()))

    def _flipped(self, expected: Tensor, actual: Tensor, tolerance: float) -> Tensor:
        if not expected.is_floating_point() or _gives_whole_numbers(self.node):
            return (expected != actual) & ~expected.isnan()
        return (expected - actual).abs() > 10 * tolerance * largest_finite(expected)

    def _ranking_objection(self, expected: Tensor, actual: Tensor) -> str | None:
        assert self.candidates
        can_repeat = nodes.packet(self.node) in (aten.cummax, aten.cummin)
        if not self.candidates.are_valid(actual) or (_has_repeats(actual) and not can_repeat):
            return "some are no candidate's position, or are picked twice"
        regrets = self.candidates.regrets(expected, actual)
        if not regrets.numel() or (regrets.mean() <= MEAN_REGRET and regrets.max() <= WORST_REGRET):
            return None
        return f"they are worse by {float(regrets.mean()):.0%} of the best candidate's lead, on average"

    def _selection_flips(self, expected: Tensor, actual: Tensor) -> Flips:
        """For NMS, which has kept another number of boxes."""
        assert self.candidates
        count = len(set(expected.tolist()) ^ set(actual.tolist()))
        total = self.candidates.values.numel()
        return Flips(self.node, count, total, False, _rarity_objection(count, total))


def _rarity_objection(count: int, total: int) -> str | None:
    if count <= max(RARE * total, 1):
        return None
    return f"that is {count / total:.1%}, too many for near ties"
