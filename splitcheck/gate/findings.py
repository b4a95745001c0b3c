"""What a check of the gate gives."""

from typing import NamedTuple

from splitcheck.report import Result, Source


class Finding(NamedTuple):
    message: str
    source: Source | None = None


def first_cause(message: str, result: Result) -> Finding:
    """The message, with a clause that names where the first cut comes from."""
    if causes := result.causes:
        first = causes[0]
        return Finding(f"{message}; the first cause is {first.causes[0].code} on {first.op}", first.source)
    if result.fallbacks:
        return Finding(f"{message}; too few operators for min_block_size", result.fallbacks[0].source)
    return Finding(message)
