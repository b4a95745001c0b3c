from torch.fx import Node

from splitcheck.stages.fix.formulas import fourier
from splitcheck.stages.fix.rule import Form, Rule


def _offer(node: Node) -> Form | None:
    return fourier.transform(node, lambda x, basis: (x.unsqueeze(-1) * basis).sum(-2))


RULE = Rule(
    "short-fft",
    "products with sines and cosines, and their sums",
    "A transform of `torch.fft` over few values. The rewrite has no matrix product, which TensorRT may run in TF32. "
    "The rule `fft` takes longer ones.",
    f"up to {fourier.TOLERANCE:g} of the largest value. {fourier.NOT_FINITE}",
    _offer,
    fourier.Spectrum,
    speed_cost="more arithmetic than an FFT",
)
