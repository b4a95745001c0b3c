"""Decompositions that torch lacks, for operators that TensorRT lacks. Each takes its operator's arguments."""

from splitcheck.stages.fix.formulas import ordering, pointwise, pooling, regrouping

FORMULAS = pointwise.FORMULAS | ordering.FORMULAS | pooling.FORMULAS | regrouping.FORMULAS
