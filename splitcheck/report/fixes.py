"""What `fix` did."""

from dataclasses import dataclass, field
from typing import Any

from splitcheck.report.checks import Check, Status, caution_check, compile_check
from splitcheck.report.engines import Shipping
from splitcheck.report.estimates import Estimate
from splitcheck.report.measures import Difference
from splitcheck.report.partition import Caution, Counts, Source, Step
from splitcheck.report.verification import Verification


@dataclass(frozen=True)
class Rewrite:
    node: str
    op: str
    applied: bool
    detail: str
    source: Source | None = None
    max_error: float | None = None
    rule: str | None = None
    """The rule that was applied, or that left the node. None where no rule is about it."""
    trouble: str | None = None
    """For a node that was left: the codes of its reasons, or how it fails."""
    checked: tuple[str, ...] = ()
    unchecked: dict[str, str] = field(default_factory=dict)
    """For an applied rewrite: the checks that it passed, and those that could not run, each with the reason."""
    caveat: str | None = None
    """How its result can differ from the original's by more than rounding, where PyTorch leaves that open."""
    speed_cost: str = ""


@dataclass(frozen=True)
class KeptWide:
    """Steps of one module, or of like layers, that stay in float32 for one reason."""

    module: str
    """Its path, where * stands for every layer and {2,5} for some. It is empty for the model itself."""
    module_class: str
    ops: tuple[str, ...]
    why: str
    source: Source | None = None
    """Of the first of them."""


@dataclass(frozen=True)
class Fix:
    output: str
    before: Counts | None
    """None where the original does not lower."""
    after: Counts
    rewrites: tuple[Rewrite, ...]
    outputs: Difference | None = None
    notes: tuple[str, ...] = ()
    """What the check rests on, and what it could not try."""
    settings: dict[str, Any] = field(default_factory=dict)
    """All that the file is to be compiled with: the user's own settings, and those that were added."""
    compile_call: str = ""
    added: tuple[Step, ...] = ()
    with_settings: Counts | None = None
    """The partition of the file under `settings`. `before` and `after` have the user's own alone."""
    compile_error: str | None = None
    verification: Verification | None = None
    """The verdict on the file under `settings`. None where `compile()` raises."""
    precision: str | None = None
    """What --precision asked for. The recipe must then agree."""
    half_share: float | None = None
    """The share of the arithmetic that runs in half precision."""
    tried: tuple[str, ...] = ()
    """Where the recipe does not agree: the settings that did not help."""
    shipping: tuple[Shipping, ...] = ()
    """Each route that was asked for, with the file under `settings`. `compile_call` then ships the model too."""
    device: str | None = None
    """It is "cuda" where the call moves a CPU export to the GPU."""
    gave_up: str | None = None
    """What the recipe traded for right values, and why."""
    gate_command: str | None = None
    """It holds the file, under the recipe that is stored in it, to what was found."""
    estimate_before: Estimate | None = None
    estimate: Estimate | None = None
    """With --gpu: for the original under the user's own settings, and for the file under `settings`."""
    in_float32: tuple[KeptWide, ...] = ()
    cautions: tuple[Caution, ...] = ()
    """Those of the file under `settings` for which it is known to raise on a GPU host."""

    @property
    def has_lost_its_precision(self) -> bool:
        return self.precision is not None and self.half_share == 0

    @property
    def checks(self) -> list[Check]:
        """Those of the file under `settings`."""
        checks = [compile_check(self.compile_error), *map(caution_check, self.cautions)]
        if self.verification:
            checks.append(self.verification.check)
        if self.has_lost_its_precision:
            checks.append(Check("precision", "precision", Status.FAILED, f"nothing is computed in {self.precision}"))
        return checks + [route.check for route in self.shipping]
