import torch

from splitcheck.stages.fix.formulas import fourier
from splitcheck.stages.fix.rule import Rule
from splitcheck.stages.remedies.settings import NO_TF32

RULE = Rule(
    "fft",
    "matrix products with a fixed basis",
    f"A transform of `torch.fft` over up to {fourier.LONGEST} values on each axis. The recipe sets "
    "disable_tf32=True, which keeps the error small.",
    f"up to {fourier.TOLERANCE:g} of the largest value in float32, and more in TF32. {fourier.NOT_FINITE}",
    lambda node: fourier.transform(node, torch.matmul),
    fourier.Spectrum,
    needs_allow=True,
    needs=NO_TF32,
    speed_cost="more arithmetic than an FFT",
)
