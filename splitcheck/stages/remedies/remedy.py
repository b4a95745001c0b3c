"""One change that a user can make."""

import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node

from splitcheck.core.policies import Policy
from splitcheck.report import Step
from splitcheck.toolchain.call.keywords import as_keywords
from splitcheck.toolchain.call.text import MOVE

NO_COST = "none"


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


@dataclass(frozen=True, eq=False)
class Remedy:
    step: Step
    """What the report says of it."""
    effort: Effort = Effort.SETTING
    settings: Mapping[str, Any] = field(default_factory=dict)
    policy: Policy | None = None
    rewritten: Rewritten | None = None
    """A program that takes the original's place."""
    assumed: frozenset[Any] = frozenset()
    """Operators for which the user would write a converter."""
    device: str | None = None


def setting(action: str, cost: str = NO_COST, **settings: Any) -> Remedy:
    return Remedy(Step(action, as_keywords(settings), cost), settings=settings)


def with_remedies(settings: Mapping[str, Any], remedies: Iterable[Remedy]) -> dict[str, Any]:
    """The settings once the remedies are applied. A remedy adds to a list, and replaces any other value."""
    merged = dict(settings)
    for remedy in remedies:
        for name, value in remedy.settings.items():
            if isinstance(value, list):
                value = sorted({*(merged.get(name) or ()), *value})
            merged[name] = value
    return merged


def total_cost(remedies: Iterable[Remedy]) -> str:
    costs = dict.fromkeys(remedy.step.cost for remedy in remedies if remedy.step.cost != NO_COST)
    return "; ".join(costs) or NO_COST


SMALL_ENGINES = setting("keep small engines", min_block_size=1)
NO_AUTOCAST = setting("keep the whole model in float32", enable_autocast=False)
MOVE_TO_GPU = Remedy(Step("move the program to the GPU first (--device cuda)", MOVE, NO_COST), device="cuda")
