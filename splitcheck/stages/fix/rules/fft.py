import torch
from torch.fx import Node

from splitcheck.stages.fix.formulas import fourier
from splitcheck.stages.fix.rule import Form, Rule


def _offer(node: Node) -> Form | None:
    return fourier.transform(node, torch.matmul)


RULE = Rule(
    "fft",
    "matrix products with a fixed basis",
    f"A transform of `torch.fft` over up to {fourier.LONGEST} values on each axis. Compile with disable_tf32=True to "
    "keep the error small.",
    f"up to {fourier.TOLERANCE:g} of the largest value in float32, and more in TF32",
    _offer,
    fourier.Spectrum,
    needs_allow=True,
)
