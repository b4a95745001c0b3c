"""Audit where Torch-TensorRT splits an exported model. Importing this package does not import torch."""

from splitcheck.api import audit, policy
from splitcheck.errors import SplitcheckError, UsageError
from splitcheck.report import Report

__version__ = "0.1.0"
__all__ = ["Report", "SplitcheckError", "UsageError", "__version__", "audit", "policy"]
