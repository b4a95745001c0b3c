"""What a gate can ask for. The command line and YAML both fill in these models."""

from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from splitcheck.errors import UsageError
from splitcheck.reasons import CATALOGUE, parse_reason
from splitcheck.report import Fallback

T = TypeVar("T")


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [] if value in (None, "") else [value]


def _split_at_commas(value: Any) -> Any:
    return [part for each in _as_list(value) for part in (each.split(",") if isinstance(each, str) else [each])]


def _reason(typed: str) -> str:
    try:
        return parse_reason(typed)
    except UsageError as error:
        raise ValueError(str(error)) from None


def _operator(typed: str) -> str:
    name = typed.strip().removeprefix("torch.ops.").replace("::", ".")
    return name if "." in name else f"aten.{name}"


Many = Annotated[list[T], BeforeValidator(_as_list)]
"""A list, or a single value in place of one."""
Names = Annotated[list[T], BeforeValidator(_split_at_commas)]
"""The same, where commas separate names too."""
Text = Annotated[str, Field(min_length=1)]
ReasonCode = Annotated[str, AfterValidator(_reason), Field(examples=list(CATALOGUE))]
Operator = Annotated[Text, AfterValidator(_operator)]
Share = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _empty(cls, data: Any) -> Any:
        return {} if data in (None, "") else data


def names_operator(name: str, fallback: Fallback) -> bool:
    """Before or after lowering. A name without an overload, such as aten.add, stands for all of them."""
    return any(f"{op}.".lower().startswith(f"{name}.".lower()) for op in (fallback.op, fallback.written_as) if op)


class Waiver(Section):
    """Excuses fallbacks from `deny`, `deny_ops` and the baseline's lists. They still count as segments."""

    reason: ReasonCode | None = None
    op: Operator | None = None
    note: Text
    """Why this is acceptable."""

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


class Limits(Section):
    max_engines: Annotated[int, Field(ge=0)] | None = None
    """The most TensorRT engines."""
    max_torch_segments: Annotated[int, Field(ge=0)] | None = None
    """The most PyTorch segments."""
    min_engine_share: Share | None = None
    """The least share of operators in engines, from 0 to 1."""
    deny: Names[ReasonCode] = []
    """Reasons that no fallback may have."""
    deny_ops: Names[Operator] = []
    """Operators that may not run in PyTorch."""
    waivers: Many[Waiver] = []
    baseline: Text | None = None
    """A file written by --update-baseline. Anything worse than it fails."""
    require_build: bool = False
    """Every engine must build."""
    max_ms: Annotated[float, Field(gt=0)] | None = None
    """The longest median time, in milliseconds. Needs a GPU."""
    min_speedup: Annotated[float, Field(gt=0)] | None = None
    """The least speed-up, at the low end of its interval. Needs a GPU."""
    max_error: Annotated[float, Field(ge=0)] | None = None
    """The largest difference between an output and eager PyTorch's. Needs a GPU."""
    max_uint8_flips: Share | None = None
    """The largest share of pixels that fusing a resize may move by a level, from 0 to 1."""

    @property
    def is_set(self) -> bool:
        return bool(self.model_dump(exclude_defaults=True, exclude={"waivers"}))

    @property
    def needs_timing(self) -> bool:
        return any(limit is not None for limit in (self.max_ms, self.min_speedup, self.max_error))

    def unwaived(self, fallback: Fallback) -> list[str]:
        """The codes of the fallback's reasons that no waiver covers."""
        codes = dict.fromkeys(reason.code for reason in fallback.reasons)
        return [code for code in codes if not any(waiver.covers(fallback, code) for waiver in self.waivers)]

    def unwaived_inside(self, holder: Fallback) -> list[tuple[Fallback, list[str]]]:
        """The same for each operator inside. A waiver that names the holder covers them all."""
        covering = [waiver for waiver in self.waivers if waiver.op]
        return [
            (inner, [code for code in self.unwaived(inner) if not any(each.covers(holder, code) for each in covering)])
            for inner in holder.inside
        ]
