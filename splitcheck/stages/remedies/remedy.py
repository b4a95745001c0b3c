"""One change that a user can make."""

import enum
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from splitcheck.core.policies import Policy
from splitcheck.graph import nodes
from splitcheck.graph.typed import rounds, steps, typed
from splitcheck.report import FLOAT32_IS_SLOWER, Step
from splitcheck.toolchain.call.keywords import as_keywords
from splitcheck.toolchain.call.text import MOVE

NO_COST = "none"
AS_EXPORTED = "the model has it so"


class Effort(enum.IntEnum):
    """How much work a remedy is for the user."""

    SETTING = enum.auto()
    FIX = enum.auto()
    POLICY = enum.auto()
    CONVERTER = enum.auto()


@dataclass(frozen=True, eq=False)
class Rewritten:
    program: ExportedProgram
    origins: Mapping[Node, Node]
    """For each of its nodes, the original's node that it stands for."""
    added: Mapping[Node, Collection[str]] = field(default_factory=dict)
    """The nodes that rules have made, each with the names of those."""


@dataclass(frozen=True, eq=False)
class Typing:
    """The type of each step of a program."""

    untyped: Rewritten
    half: torch.dtype
    wide: Mapping[Node, str]
    """The steps in float32, each with the reason."""

    @cached_property
    def narrow(self) -> tuple[Node, ...]:
        """The steps that round to `half`."""
        return tuple(step for step in steps(self.untyped.program) if rounds(step) and step not in self.wide)

    def widened(self, more: Mapping[Node, str]) -> "Typing":
        if more.keys() <= self.wide.keys():
            return self
        return replace(self, wide={**more, **self.wide})

    @cached_property
    def rewritten(self) -> Rewritten:
        program, sources = typed(self.untyped.program, self.half, self.wide)
        if all(nodes.dtype(node) == nodes.dtype(source) for node, source in sources.items()):
            return self.untyped
        return Rewritten(program, {node: self.original_of(source) for node, source in sources.items()})

    def original_of(self, node: Node) -> Node:
        return self.untyped.origins.get(node, node)

    @property
    def remedy(self) -> "Remedy":
        step = Step("keep some steps in float32", "", NO_COST, FLOAT32_IS_SLOWER if self.wide else "")
        return Remedy(step, Effort.FIX, rewritten=self.rewritten, typing=self)


@dataclass(frozen=True, eq=False)
class Remedy:
    step: Step
    """What the report says of it."""
    effort: Effort = Effort.SETTING
    settings: Mapping[str, Any] = field(default_factory=dict)
    policy: Policy | None = None
    rewritten: Rewritten | None = None
    """A program that takes the original's place."""
    typing: Typing | None = None
    """What that program was made from, if it has a precision written into it."""
    assumed: frozenset[Any] = frozenset()
    """Operators for which the user would write a converter."""
    device: str | None = None


def setting(action: str, cost: str = NO_COST, speed_cost: str = "", **settings: Any) -> Remedy:
    return Remedy(Step(action, as_keywords(settings), cost, speed_cost), settings=settings)


def with_remedies(settings: Mapping[str, Any], remedies: Iterable[Remedy]) -> dict[str, Any]:
    """The settings once the remedies are applied. A remedy adds to a list, and replaces any other value."""
    merged = dict(settings)
    for remedy in remedies:
        for name, value in remedy.settings.items():
            if isinstance(value, list):
                value = sorted({*(merged.get(name) or ()), *value})
            merged[name] = value
    return merged


SMALL_ENGINES = setting("keep small engines", min_block_size=1)
NO_AUTOCAST = setting("do without autocast", enable_autocast=False)
MOVE_TO_GPU = Remedy(Step("move the program to the GPU first (--device cuda)", MOVE, NO_COST), device="cuda")
