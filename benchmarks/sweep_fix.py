"""`fix` on those float32 samples of benchmarks/sweep.py that fall back: python -m benchmarks.sweep_fix > cases.jsonl

Linear algebra and outputs whose size depends on the data are counted apart.
"""

import re
import sys

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

import splitcheck
from benchmarks.sweep import Case, sweep
from splitcheck.report import Counts

LINEAR_ALGEBRA = re.compile(r"linalg|cholesky|svd|lu_|qr|triangular_solve|inverse|det\b|matrix_exp")


def fixed(program: torch.export.ExportedProgram) -> Case:
    try:
        (result,) = splitcheck.audit(program, "stock", min_block_size=1).models[0].results
    except splitcheck.SplitcheckError:
        return {"outcome": "lowering raises"}
    if not any(fallback.causes for fallback in result.fallbacks):
        return {"outcome": "no fallback"}
    if any(LINEAR_ALGEBRA.search(f"{fallback.op} {fallback.written_as}") for fallback in result.fallbacks):
        return {"outcome": "linear algebra"}
    tensors = [node.meta.get("val") for node in program.graph.nodes]
    if free_unbacked_symbols([tensor for tensor in tensors if isinstance(tensor, torch.Tensor)]):
        return {"outcome": "sized by the data"}
    try:
        fix = splitcheck.fix(program, min_block_size=1).report.models[0].fix
    except splitcheck.SplitcheckError as error:
        return {"outcome": "remains", "left": [str(error)]}
    left = [f"{rewrite.op}: {rewrite.detail}" for rewrite in fix.rewrites if not rewrite.applied]
    return {"outcome": "one engine" if fix.after == Counts(1, 0) and not left else "remains", "left": left}


if __name__ == "__main__":
    found = sweep((torch.float32,), fixed)
    total = found["one engine"] + found["remains"]
    print(f"{found['one engine']} of {total} become one engine: {found['one engine'] / total:.0%}", file=sys.stderr)
