"""A step for each rule of `fix`, under the rule's name. They are the family "rules".

What jumps at a threshold or a tie reads the model's own input, so that no earlier rounding decides it.
"""

import torch
import torch.nn.functional as F
import torchvision

from tests.support.generated.steps import HALF, WIDTH, step

ANY_SIZES = step("rules")
FIXED = step("rules", needs_fixed_sizes=True)
DYNAMIC = step("rules", needs_dynamic_sizes=True)


def levels(at):
    return (at.given.nan_to_num(0, 0, 0).clamp(-9, 9) * 100).to(torch.uint8)


def with_output(x, at, *results):
    for result in results:
        at.output(result)
    return x + at.bias


@DYNAMIC
def constant_size(x, at):
    strided = F.conv1d(x.transpose(1, 2), at.weight[..., None].repeat(1, 1, 3), stride=2, padding=3)
    rows = strided.transpose(1, 2).flatten(0, 1).tanh().reshape(x.shape[0], strided.shape[2], -1)
    return with_output(x, at, F.conv1d(rows.transpose(1, 2), at.weight[..., None]))


@DYNAMIC
def size_remainder(x, at):
    return x + (at.pick(0, 1) - x.shape[1]) % at.pick(4, 8)


@FIXED
def resize(x, at):
    return x + F.interpolate(x[None], (1, WIDTH), mode=at.pick("bilinear", "bicubic"), antialias=True)[0]


@FIXED
def uint8_resize(x, at):
    small = F.interpolate(levels(at)[:, None], (3, 5), mode=at.pick("bilinear", "bicubic"), antialias=True)
    return with_output(x, at, small.int())


@FIXED
def stft(x, at):
    window = torch.hann_window(at.pick(12, 16))
    return with_output(x, at, torch.stft(x.flatten(1), 16, 4, len(window), window, return_complex=True).abs())


@ANY_SIZES
def short_fft(x, at):
    return torch.fft.irfft(torch.fft.rfft(x) * at.bias[: HALF + 1], norm=at.pick("ortho", "backward"))


@FIXED
def fft(x, at):
    return with_output(x, at, torch.fft.irfft(x.repeat(1, 2, 16), 256))


@FIXED
def roi_align(x, at):
    start, size = (at.given[:, 0, :4].nan_to_num(0, 0, 0).clamp(-2, 2) * 2).chunk(2, 1)
    regions = F.pad(torch.cat([start + 2, start + 2 + size.abs()], 1), (1, 0))
    return with_output(x, at, torchvision.ops.roi_align(x[None], regions, 2, 1.0, at.pick(-1, 2), at.pick(True, False)))


@FIXED
def deform_conv(x, at):
    offsets = at.given.nan_to_num(0, 0, 0).clamp(-3, 3)[:, None].repeat(1, 2, 1, 1)
    return torchvision.ops.deform_conv2d(x[:, None], offsets, at.weight[:1, :1, None, None])[:, 0]


@ANY_SIZES
def grid_sample(x, at):
    options = at.pick("bilinear", "nearest"), at.pick("zeros", "border", "reflection"), at.pick(True, False)
    grid = at.given[:, :, None, None, :3].clamp(-50, 50)
    return x + F.grid_sample(x.unflatten(2, (2, HALF))[:, None], grid, *options)[:, 0, :, 0]


@ANY_SIZES
def max_with_index(x, at):
    values, positions = at.pick(torch.max, torch.min)(at.given, at.pick(1, 2))
    return with_output(x, at, values, positions)


@FIXED
def ceil_mode(x, at):
    return with_output(x, at, at.pick(F.avg_pool1d, F.max_pool1d)(x, 3, 2, at.pick(0, 1), ceil_mode=True))


@DYNAMIC
def empty(x, at):
    y = torch.empty(x.shape)
    y[..., ::2] = x[..., 1::2]
    y[..., 1::2] = -x[..., ::2]
    return y


@ANY_SIZES
def bitwise(x, at):
    numbers = levels(at).long() - 99
    return x + at.pick(lambda n: n & 0x5C, lambda n: n >> 2, lambda n: ~n, lambda n: n ^ 9)(numbers) / 99


@ANY_SIZES
def uint8(x, at):
    return x + (levels(at) * 3 - levels(at)[:, :1]).float() / 255


@ANY_SIZES
def negative_index(x, at):
    positions = at.keep.long() * at.pick(-1, -2)
    return with_output(x, at, x[:, positions, positions - 1])


@ANY_SIZES
def wide_where(x, at):
    return with_output(x, at, torch.where(at.keep, (at.keep.cumsum(1) * 2**17 + 5) * 2**16, at.keep.long()))


@FIXED
def scatter_mean(x, at):
    return x.scatter_reduce(2, (at.given > 0).long() * at.pick(1, 5), at.earlier, "mean")


@DYNAMIC
def variance(x, at):
    return with_output(x, at, at.pick(torch.var, torch.std)(at.given, at.pick(1, (0, 1)), correction=at.pick(0, 1)))


@ANY_SIZES
def in_place(x, at):
    y = x * 2
    y[..., :HALF].hypot_(x[..., HALF:]).clamp_(max=1e4)
    return y


@ANY_SIZES
def cast_first(x, at):
    return x + at.keep.cumsum(1).sqrt()[..., None]


@ANY_SIZES
def decomposition(x, at):
    return at.pick(_of_single_numbers, _running, _ranked)(x, at)


def _of_single_numbers(x, at):
    return at.pick(torch.hypot, torch.fmax, lambda a, b: a.erfc() + b)(x, at.earlier)


def _running(x, at):
    return with_output(x, at, *at.pick(torch.cummax, torch.cummin)(at.given, 2))


def _ranked(x, at):
    """Equal values may give another index, so the index is judged by the value that lies there."""
    rank = at.pick(torch.median, torch.nanmedian, lambda values, dim, keepdim: values.kthvalue(3, dim, keepdim))
    values, positions = rank(at.given, 2, keepdim=True)
    return with_output(x, at, values, at.given.gather(2, positions))


@ANY_SIZES
def masked_rows(x, at):
    """Lowering spells attention in float32 out, and rightly."""
    given = at.given.bfloat16()[:, None]
    mask = (at.keep[:, :, None] & at.keep[:, None])[:, None]
    if at.pick(False, True):
        bias = (given[..., :1] - given[..., None, :, 0]).clamp(max=4).masked_fill(~mask, -torch.inf)
        mask = bias.masked_fill(given[..., 1:2] > 1, torch.finfo(torch.bfloat16).min)
    heads = given.clamp(-2, 2)
    return with_output(x, at, F.scaled_dot_product_attention(heads, heads, heads, mask))


@ANY_SIZES
def attention_layout(x, at):
    heads = at.given.clamp(-2, 2).unflatten(2, (2, -1)).transpose(1, 2)
    return with_output(x, at, F.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).view(x.shape))


@ANY_SIZES
def real_arithmetic(x, at):
    spectrum = torch.fft.rfft(x)
    real = at.given * 2
    z = torch.complex(real, at.given.flip(2))
    if at.pick(False, False, True):
        real.clamp_(max=1e4)
    z = at.pick(lambda: z, lambda: z * -1, lambda: z.conj() + 1, lambda: z * z)()
    return with_output(x, at, spectrum.real, spectrum.imag, at.pick(torch.abs, torch.angle)(z), real)
