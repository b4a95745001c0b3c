"""How long a partition may take on a GPU. Nothing here is measured."""

from dataclasses import dataclass, field

from splitcheck.core.gpus import Span
from splitcheck.report.engines import Complaint

FLOAT32_IS_SLOWER = "a step takes longer in float32 than in half precision"


@dataclass(frozen=True)
class Estimate:
    gpu: str
    engines_ms: Span
    pytorch_ms: Span
    cuts_ms: Span
    fused_ms: Span = (0.0, 0.0)
    """The same operators, if they were all in one engine."""
    half_ms: Span = (0.0, 0.0)
    """The same engines, if every step were in half precision."""
    waits: tuple[Complaint, ...] = ()
    """The steps that wait for the GPU. No figure includes that wait."""
    sizes: dict[str, int] = field(default_factory=dict)
    """Of the dynamic dimensions."""
    quantized: bool = False
    """Its quantized steps count as if they were not."""

    @property
    def work_ms(self) -> Span:
        return _added(self.engines_ms, self.pytorch_ms)

    @property
    def total_ms(self) -> Span:
        return _added(self.work_ms, self.cuts_ms)


def _added(first: Span, second: Span) -> Span:
    return first[0] + second[0], first[1] + second[1]
