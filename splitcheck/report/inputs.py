"""What a model takes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SizeRange:
    """The sizes that one dimension takes. A fixed one has the same `min` and `max`."""

    min: int
    max: int | None
    """None where there is no upper bound."""
    step: int = 1
    tied_to: str | None = None
    """An earlier dimension, as INPUT:DIMENSION, whose size decides this one."""

    def holds(self, other: "SizeRange") -> bool:
        """Whether it takes every size that the other does."""
        if self.max is not None and (other.max is None or other.max > self.max):
            return False
        if other.min < self.min or (other.min - self.min) % self.step:
            return False
        return other.min == other.max or other.step % self.step == 0

    def __str__(self) -> str:
        if self.min == self.max:
            return f"only {self.min}"
        span = f"{self.min} and up" if self.max is None else f"{self.min} to {self.max}"
        if self.step == 1:
            return span
        return f"{span} in steps of {self.step}"


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    """A tensor's type. For any other input, the name of its Python type."""
    sizes: tuple[SizeRange, ...] = ()
    """One for each dimension. An integer that may vary has the range of its value."""
    position: int | None = None
    """Its place among the positional inputs. None for one that is passed by keyword."""
    value: str | None = None
    """For a number, a string or None that export has fixed: that value, as Python writes it."""
