"""Interleaved rounds, and what can be concluded from them."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from splitcheck.graph.execution.bench import BoundModel, Variant
from splitcheck.report import Speedup

ROUND_MS = 20.0
"""Each sample repeats the call for about this long, so that the clock's own cost does not count."""
_RESAMPLES = 4000


def interleaved(
    variants: Mapping[Any, Variant], clock: Callable[[BoundModel, int], float], rounds: int, warmup: int
) -> dict[Any, list[float]]:
    """One sample of each variant per round. The order rotates, so that heat and clock drift fall on all alike."""
    repeats = {}
    for name, variant in variants.items():
        with variant.ready() as call:
            for _ in range(warmup):
                call()
            repeats[name] = min(math.ceil(ROUND_MS / max(clock(call, 1), 1e-3)), 1000)
    names = list(variants)
    samples: dict[Any, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            with variants[name].ready() as call:
                call()  # untimed: it records a CUDA graph, and refills the caches that the last variant took
                samples[name].append(clock(call, repeats[name]))
    return samples


def speedup(over: str, baseline: list[float], candidate: list[float]) -> Speedup:
    """The median of the ratios within each round, with a 95% bootstrap interval."""
    ratios = np.divide(baseline, candidate)
    medians = np.median(np.random.default_rng(0).choice(ratios, (_RESAMPLES, len(ratios))), axis=1)
    low, high = map(float, np.percentile(medians, [2.5, 97.5]))
    return Speedup(over, float(np.median(ratios)), low, high, _verdict(low, high))


def _verdict(low: float, high: float) -> Literal["faster", "slower", "no clear difference"]:
    if low > 1:
        return "faster"
    if high < 1:
        return "slower"
    return "no clear difference"
