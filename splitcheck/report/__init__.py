"""What splitcheck found, as frozen plain data. The JSON report is these classes, key for key.

A field added later needs a default, so that stored reports keep loading.
"""

from splitcheck.report.checks import (
    SIMULATION,
    Binding,
    Build,
    Complaint,
    Conversion,
    Output,
    Shipping,
    Verification,
    WayOut,
)
from splitcheck.report.envelope import SCHEMA_VERSION, ModelReport, Report, Result, Shard, Toolchain
from splitcheck.report.fixes import Fix, Rewrite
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
from splitcheck.report.verdict import NOT_ASKED, UNBUILT, UNSHIPPED, UNVERIFIED, Gate, Violation, WaiverUse
