"""What a rule is made of."""

import enum
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from splitcheck.errors import SplitcheckError
from splitcheck.graph.execution.difference import largest_error
from splitcheck.report import human_text
from splitcheck.stages.fix.editor import Edit
from splitcheck.stages.remedies.remedy import Remedy
from splitcheck.stages.verify.runners.kernel import Reference

EXACT = "none"
ROUNDING = "rounding in the last bits"


class Declined(SplitcheckError):
    """A rule is about this node, and leaves it as it is. The message says why."""


class Form(NamedTuple):
    """Plain torch code that does what a node does. Its arguments may hold nodes, and tensors that become constants."""

    function: Callable[..., Any]
    args: tuple[Any, ...]


class Expected(Reference):
    """Runs a call, and holds a rewrite to its results: integers exactly, and floats as `verify` does."""

    def require(self, index: int, actual: Tensor) -> None:
        """Raises `Declined` where `actual` is too far from the result's leaf with this index."""
        if found := self.mismatch(index, torch.as_tensor(actual)):  # a size is a plain number
            values = f", such as {found.actual[0]} in place of {found.expected[0]}" if found.actual else ""
            raise Declined(f"its rewrite is not the same: {found.message}{values}")


class NotFiniteAlike(Expected):
    """For a sum in another order, which may be NaN where the original is infinite, or the reverse."""

    COST = f"{ROUNDING}, and NaN may take the place of an infinity, or the reverse"

    def require(self, index: int, actual: Tensor) -> None:
        is_open = ~(self.leaves[index].isfinite() | actual.isfinite())
        super().require(index, torch.where(is_open, self.leaves[index], actual))


def finite_in_both(expected: Tensor, actual: Tensor) -> tuple[Tensor, Tensor]:
    is_finite = expected.isfinite() & actual.isfinite()
    return expected[is_finite], actual[is_finite]


def require_within(allowed: float, expected: Tensor, actual: Tensor, reference: str) -> None:
    if (error := largest_error(expected, actual)) > allowed:
        raise Declined(f"its rewrite differs from {reference} by {error:.2g}, and {allowed:.2g} is allowed")


class Trigger(enum.Enum):
    TROUBLE = enum.auto()
    """A node falls back, does not convert or computes something else."""
    WRONG_VALUES = enum.auto()
    """A node computes something else, in float32 or only in half precision."""
    NEW_SYMBOL = enum.auto()
    """A node makes a dynamic size, which one in trouble reads."""
    COMPLEX = enum.auto()
    """`compile()` raises, or a complex value falls back. The rule then applies wherever it fits, after all others."""
    LAYOUT = enum.auto()
    """A step counts on the layout of an attention whose kernel may change. The rule applies as for `COMPLEX`."""


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    """Permanent: reports and `--allow` use it."""
    becomes: str
    """What takes the node's place, in a few words."""
    explanation: str
    cost: str
    offer: Callable[[Node], Form | Edit | None]
    """None for a node that the rule is not about. It may raise `Declined`."""
    expected: type[Expected] = Expected
    operators: Collection[str] = ()
    """By name, with or without the overload. With none, `offer` is asked about every node."""
    needs_allow: bool = False
    needs: Remedy | None = None
    """A setting without which its cost is larger."""
    trigger: Trigger = Trigger.TROUBLE
    valid_inputs: Callable[[Node, dict[Node, Any]], dict[Node, Any]] = lambda node, values: {}
    """Given made-up inputs, those to use in place of some. For an operator whose inputs cannot be just any numbers."""
    span: Callable[[Node], list[Node]] = lambda node: [node]
    """All the nodes that its rewrite at a node stands for, in running order."""
    caveat: Callable[[Node], str | None] = lambda node: None
    """How the result at a node can differ by more than `cost`, as PyTorch leaves it open."""
    speed_cost: str = ""
    """The work that it adds to the operator's own."""

    @property
    def terms(self) -> str:
        allow = f" It needs `--allow {self.name}`." if self.needs_allow else ""
        return f"The node becomes {self.becomes}. {human_text.costs(self.cost, self.speed_cost)}{allow}"
