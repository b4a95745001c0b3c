import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.stages.fix.formulas.fourier import LONGEST, NOT_FINITE, TOLERANCE, Spectrum
from splitcheck.stages.fix.rule import Declined, Form, Rule
from splitcheck.stages.remedies.settings import NO_TF32


def _offer(node: Node) -> Form:
    given = nodes.arguments(node)
    length = given["n_fft"]
    window = given["window"]
    if {nodes.dtype(source) for source in node.all_input_nodes} != {torch.float32}:
        raise Declined("only a float32 signal and window can be rewritten")
    if length > LONGEST or given.get("align_to_window"):
        raise Declined(f"only frames of up to {LONGEST} samples are rewritten, and none with align_to_window")
    bins = length if given["onesided"] is False else length // 2 + 1
    angles = (torch.arange(bins)[:, None] * torch.arange(length) % length).double() * (2 * math.pi / length)
    sines = angles.sin().round(decimals=12)  # zero at π, or rounding would decide the sign of a real bin's angle
    basis = torch.stack([angles.cos(), -sines], 1).reshape(2 * bins, 1, length)
    basis = (basis / math.sqrt(length) if given["normalized"] else basis).float()
    if window is None:
        window = torch.ones(given["win_length"] or length)
    hop = given["hop_length"] or length // 4
    is_complex = nodes.value(node).is_complex()
    return Form(_by_convolution, (given["self"], window, basis, hop, is_complex))


def _by_convolution(signal: Tensor, window: Tensor, basis: Tensor, hop: int, is_complex: bool) -> Tensor:
    if spare := basis.shape[-1] - window.shape[0]:
        window = F.pad(window, (spare // 2, spare - spare // 2))
    parts = F.conv1d(signal.unsqueeze(-2), basis * window, stride=hop)
    pairs: Tensor = parts.unflatten(-2, (basis.shape[0] // 2, 2)).transpose(-1, -2).contiguous()
    if is_complex:
        return torch.view_as_complex(pairs)
    return pairs


RULE = Rule(
    "stft",
    "a convolution with a fixed basis",
    f"TensorRT has no FFT. The rule takes up to {LONGEST} samples in a frame. Quiet frequencies lose the most, "
    "which a logarithm brings out. The recipe sets disable_tf32=True, which keeps the error small.",
    f"up to {TOLERANCE:g} of the largest value in float32, and more in TF32. {NOT_FINITE}",
    _offer,
    Spectrum,
    operators=["aten.stft.default"],
    needs_allow=True,
    needs=NO_TF32,
    speed_cost="more arithmetic than an FFT",
)
