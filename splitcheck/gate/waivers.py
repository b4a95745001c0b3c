"""Excusing fallbacks from `deny`, `deny_ops` and a baseline's lists. They still count as segments."""

from collections.abc import Sequence
from typing import Any, Self

from pydantic import model_validator

from splitcheck.core.fields import Operator, ReasonCode, Section, Text
from splitcheck.report import Fallback


def names_operator(name: str, fallback: Fallback) -> bool:
    """Whether the name is the fallback's operator, before or after lowering. `aten.add` stands for all overloads."""
    return any(f"{op}.".lower().startswith(f"{name}.".lower()) for op in (fallback.op, fallback.written_as) if op)


class Waiver(Section):
    reason: ReasonCode | None = None
    op: Operator | None = None
    note: Text
    """Why this is acceptable."""

    @model_validator(mode="before")
    @classmethod
    def _from_flag(cls, typed: Any) -> Any:
        if not isinstance(typed, str):
            return typed
        what, equals, note = map(str.strip, typed.partition("="))
        if not equals:
            raise ValueError(f"A waiver is written WHAT=NOTE, and '{typed}' has no '='.")
        return {"op" if "." in what else "reason": what, "note": note}

    @model_validator(mode="after")
    def _has_target(self) -> Self:
        if self.reason is None and self.op is None:
            raise ValueError("A waiver needs a reason, an op or both.")
        return self

    @property
    def target(self) -> str:
        return " on ".join(filter(None, (self.reason, self.op)))

    def covers(self, fallback: Fallback, code: str) -> bool:
        return self.reason in (None, code) and (self.op is None or names_operator(self.op, fallback))


def unwaived(fallback: Fallback, waivers: Sequence[Waiver], holder: Fallback | None = None) -> list[str]:
    """The codes of the fallback's reasons that no waiver covers. One for its holder covers it too."""
    places = (fallback, holder) if holder else (fallback,)
    codes = dict.fromkeys(reason.code for reason in fallback.reasons)
    return [code for code in codes if not any(waiver.covers(place, code) for waiver in waivers for place in places)]
