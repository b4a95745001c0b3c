"""One change that a user can make."""

import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node

from splitcheck.core.policies import Policy
from splitcheck.report import Step
from splitcheck.toolchain.install.keywords import as_keyword, spelt_out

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


def setting(action: str, cost: str = NO_COST, **settings: Any) -> Remedy:
    return Remedy(Step(action, as_keywords(settings), cost), settings=settings)


def as_keywords(settings: Mapping[str, Any]) -> str:
    return ", ".join(as_keyword(name, value) for name, value in spelt_out(settings).items())


def with_remedies(settings: Mapping[str, Any], remedies: Iterable[Remedy]) -> dict[str, Any]:
    """The settings once the remedies are applied. A remedy adds to a list, and replaces any other value."""
    merged = dict(settings)
    for remedy in remedies:
        for name, value in remedy.settings.items():
            merged[name] = sorted({*(merged.get(name) or ()), *value}) if isinstance(value, list) else value
    return merged


def total_cost(remedies: Iterable[Remedy]) -> str:
    return "; ".join(dict.fromkeys(remedy.step.cost for remedy in remedies if remedy.step.cost != NO_COST)) or NO_COST


SMALL_ENGINES = setting("keep small engines", min_block_size=1)
TRUNCATE_DOUBLE = setting("run float64 as float32", "about 7 digits remain of 16", truncate_double=True)
DECOMPOSE_ATTENTION = setting("spell attention out in matrix products", decompose_attention=True)
SUM_IN_FLOAT32 = setting("add up matrix products in float32", use_fp32_acc=True)
NO_TF32 = setting("keep float32 products out of TF32", disable_tf32=True)
