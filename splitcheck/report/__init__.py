"""What splitcheck found, as frozen plain data. The JSON report is these classes, key for key.

A field added later needs a default, so that stored reports keep loading.
"""

from splitcheck.report.checks import Check, Status
from splitcheck.report.engines import Binding, Build, Complaint, Conversion, Shipping, WayOut
from splitcheck.report.envelope import SCHEMA_VERSION, ModelReport, Report, Result, Shard, Toolchain
from splitcheck.report.estimates import FLOAT32_IS_SLOWER, Estimate
from splitcheck.report.fixes import Fix, KeptWide, Rewrite
from splitcheck.report.inputs import Input, SizeRange
from splitcheck.report.measures import (
    CPU_KERNEL,
    CPU_UINT8_KERNEL,
    FLOAT32_WEIGHTS,
    FLOAT64_WEIGHTS,
    Comparison,
    Difference,
    OnnxCheck,
    Resize,
    Speedup,
    Spread,
    Timing,
)
from splitcheck.report.partition import (
    Advice,
    Caution,
    Change,
    Counts,
    Diff,
    Fallback,
    Reason,
    Segment,
    Source,
    Step,
    Tensor,
)
from splitcheck.report.verdict import NOT_ASKED, Gate, Violation, WaiverUse
from splitcheck.report.verification import SIMULATION, CaseVerdict, Output, Verification

__all__ = [
    "CPU_KERNEL",
    "CPU_UINT8_KERNEL",
    "FLOAT32_IS_SLOWER",
    "FLOAT32_WEIGHTS",
    "FLOAT64_WEIGHTS",
    "NOT_ASKED",
    "SCHEMA_VERSION",
    "SIMULATION",
    "Advice",
    "Binding",
    "Build",
    "CaseVerdict",
    "Caution",
    "Change",
    "Check",
    "Comparison",
    "Complaint",
    "Conversion",
    "Counts",
    "Diff",
    "Difference",
    "Estimate",
    "Fallback",
    "Fix",
    "Gate",
    "Input",
    "KeptWide",
    "ModelReport",
    "OnnxCheck",
    "Output",
    "Reason",
    "Report",
    "Resize",
    "Result",
    "Rewrite",
    "Segment",
    "Shard",
    "Shipping",
    "SizeRange",
    "Source",
    "Speedup",
    "Spread",
    "Status",
    "Step",
    "Tensor",
    "Timing",
    "Toolchain",
    "Verification",
    "Violation",
    "WaiverUse",
    "WayOut",
]
