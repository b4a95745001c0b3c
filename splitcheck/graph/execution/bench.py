"""What timing needs from a device."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from splitcheck.core.policies import Policy

BoundModel = Callable[[], Any]


@dataclass(frozen=True)
class Variant:
    """One way to run the model."""

    ready: Callable[[], AbstractContextManager[BoundModel]]
    """Gives the model with its inputs bound. Only one variant is ready at a time."""
    activation_bytes: int | None = None
    without_graphs: BoundModel | None = None
    """Where `ready` gives CUDA graphs: the same call with none."""
    tensorrt: str | None = None
    runtime: Literal["C++", "Python"] | None = None


class Bench(Protocol):
    device: str

    def prepare(self, policy: Policy | None) -> Variant:
        """Compile under the policy. None is eager PyTorch."""

    def clock(self, call: BoundModel, repeats: int) -> float:
        """Milliseconds per call."""

    def peak_bytes(self, call: BoundModel) -> int | None:
        """The most memory that one call adds."""
