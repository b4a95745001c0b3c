"""The GPUs that a latency can be estimated for, with the figures of their data sheets."""

import re
from typing import NamedTuple

from splitcheck.errors import UsageError

Span = tuple[float, float]
"""The low and the high end of a range of milliseconds."""
_CUT_ON_A_SERVER = (0.1, 0.5)
_CUT_ON_A_JETSON = (0.1, 3.1)


class Gpu(NamedTuple):
    """The three rates are dense, in tera-operations a second."""

    title: str
    float32: float
    tf32: float | None
    """None before Ampere, which also brought bfloat16."""
    float16: float
    gigabytes_a_second: float
    cut_ms: Span = _CUT_ON_A_SERVER


GPUS = {
    "t4": Gpu("T4", 8.1, None, 65, 300),
    "l4": Gpu("L4", 30.3, 60, 121, 300),
    "a10": Gpu("A10", 31.2, 62.5, 125, 600),
    "a100": Gpu("A100 (40 GB)", 19.5, 156, 312, 1555),
    "h100": Gpu("H100 SXM", 67, 495, 989, 3350),
    "rtx-3090": Gpu("RTX 3090", 35.6, 35.6, 142, 936),
    "rtx-4090": Gpu("RTX 4090", 82.6, 82.6, 330, 1008),
    "agx-orin": Gpu("Jetson AGX Orin (64 GB)", 5.3, 21, 43, 205, _CUT_ON_A_JETSON),
    "orin-nx": Gpu("Jetson Orin NX (16 GB)", 1.9, 7.5, 15, 102, _CUT_ON_A_JETSON),
    "orin-nano": Gpu("Jetson Orin Nano Super", 2.1, 8.4, 17, 102, _CUT_ON_A_JETSON),
}
"""The Jetsons' rates, and the RTX 3090's for TF32, are derived from cores and clocks."""


def parse_gpu(typed: str) -> str:
    """A name in any case and with any separators, such as "RTX 4090"."""
    names = {name.replace("-", ""): name for name in GPUS}
    if name := names.get(re.sub(r"[\s_-]", "", typed).lower()):
        return name
    raise UsageError(f"Unknown GPU '{typed}'. Choose from: {', '.join(GPUS)}.")
