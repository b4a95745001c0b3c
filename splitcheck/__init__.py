"""Audit where Torch-TensorRT splits an exported model. Importing this package does not import torch."""

from splitcheck.api import Fixed, Report, audit, build, diff, export, fix, policy, verify
from splitcheck.errors import SplitcheckError, UsageError

__version__ = "0.4.0"
__all__ = [
    "Fixed",
    "Report",
    "SplitcheckError",
    "UsageError",
    "__version__",
    "audit",
    "build",
    "diff",
    "export",
    "fix",
    "policy",
    "verify",
]
