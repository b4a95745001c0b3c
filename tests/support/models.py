"""Small models, each made to show one thing."""

import functools

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim


class Function(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, *inputs):
        return self.body(*inputs)


def export(body, *inputs, dynamic=None):
    return torch.export.export(Function(body), inputs, dynamic_shapes=(dynamic,) if dynamic else None)


def pixels(*shape):
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


class Thumbnailer(nn.Module):
    """Cut three times under stock: by a uint8 select, a resize and a cast."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3)

    def forward(self, clip):
        frame = clip[0].float()
        small = F.interpolate(frame, (20, 26), mode="bilinear", antialias=True)
        levels = small.round().clamp(0, 255).to(torch.uint8)
        return self.conv(levels.float() / 255).relu()


def resized(size_in, dtype=torch.float32, dynamic=None, mode="bilinear", antialias=True, **how):
    def body(x):
        return F.interpolate(x + 1, mode=mode, antialias=antialias, **how) * 2

    return export(body, pixels(2, 3, *size_in).to(dtype), dynamic=dynamic)


def resized_twice(x):
    half = F.interpolate(x + 1, (7, 9), mode="bilinear", antialias=True)
    return F.interpolate(half, (5, 6), mode="bilinear", antialias=True) * 2


def through_uint8(dtype):
    return export(lambda x: x.flip(0).to(torch.uint8).float() + 1, torch.ones(6, dtype=dtype))


def cast_in_branch(x):
    return torch.cond(x.sum() > 0, lambda v: (v * 2).to(torch.uint8).float(), lambda v: v.sin(), (x + 1,)) * 2


def many_cuts(x):
    for _ in range(20):
        x = (x.abs() + 1).lgamma()
    return x * 2


def side_by_side(x):
    """A supported branch runs beside a cut one."""
    left = x.sin().cos().tanh().lgamma()
    return left.sin().cos().tanh() + x.abs().sqrt().exp().neg()


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(16, 48)
        self.out = nn.Linear(16, 16)

    def forward(self, x):
        query, key, value = self.qkv(x).view(2, 5, 3, 2, 8).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.out(mixed.transpose(1, 2).contiguous().view(2, 5, 16))


class Rotary(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(8, 8)
        self.register_buffer("turns", torch.polar(torch.ones(16, 4), torch.rand(16, 4)))

    def forward(self, x):
        pairs = torch.view_as_complex(self.project(x).reshape(5, 4, 2))
        return torch.view_as_real(pairs * self.turns[:5]).flatten(1).relu()


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(1, 2, 16, 4))
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, key, at):
        self.steps += 1
        self.keys.index_copy_(2, at, key * 2)
        return self.keys.sum(2) + self.steps


class RotaryDecoder(nn.Module):
    """Complex tensors make lowering trace the whole graph again, attention and cache included."""

    def __init__(self):
        super().__init__()
        self.rotary = Rotary()
        self.cache = Cache()
        self.attention = Attention()

    def forward(self, x, key, at):
        return self.attention(self.rotary(x).repeat(2, 1, 2)), self.cache(key, at)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 4)
        self.head = nn.Linear(4, 10)
        self.head.weight = self.embed.weight
        self.offset = torch.ones(4)  # neither a parameter nor a buffer

    def forward(self, ids):
        return self.head(self.embed(ids) + self.offset + torch.zeros_like(self.offset) + torch.arange(4))


class Keywords(nn.Module):
    def forward(self, batch, scale: float, *, mode: str, extra=None):
        return {"sum": (batch["left"] * scale).lgamma() + batch["right"] if mode == "add" else extra}


def module(net, *inputs, **keywords):
    return torch.export.export(net.eval(), inputs, keywords)


def attention(dtype):
    return module(Attention().to(dtype), torch.rand(2, 5, 16, dtype=dtype))


def without_samples(program):
    program._example_inputs = None
    return program


MODELS = {
    "whole": lambda: export(lambda x: (x.sin().cos() * 2 + 1).relu().tanh(), torch.rand(4)),
    "thumbnailer": lambda: module(Thumbnailer(), pixels(2, 1, 3, 24, 32)),
    "no_samples": lambda: without_samples(module(Thumbnailer(), pixels(2, 1, 3, 24, 32))),
    "six_taps": lambda: resized((673, 24), size=(224, 12)),
    "seven_taps": lambda: resized((720, 24), size=(224, 12)),
    "scaled": lambda: resized((50, 50), scale_factor=0.3),
    "corners": lambda: resized((31, 31), size=(16, 16), align_corners=True),
    "resized_twice": lambda: export(resized_twice, pixels(2, 3, 12, 14).float()),
    "upscale": lambda: resized((16, 16), size=(12, 20)),
    "bicubic": lambda: resized((16, 16), size=(14, 14), mode="bicubic"),
    "plain_bicubic": lambda: resized((16, 20), size=(32, 40), mode="bicubic", antialias=False),
    "half": lambda: resized((16, 16), torch.float16, size=(8, 8)),
    "double": lambda: resized((16, 16), torch.float64, size=(8, 8)),
    "dynamic_batch": lambda: resized((16, 16), dynamic=({0: Dim("batch", max=8)},), size=(8, 8)),
    "dynamic_width": lambda: resized((16, 16), dynamic=({3: Dim("width", min=10, max=40)},), size=(8, 8)),
    "from_int64": lambda: through_uint8(torch.int64),
    "from_int8": lambda: through_uint8(torch.int8),
    "uint8_sum": lambda: export(lambda x: ((x * 300).to(torch.uint8) + 77).float() / 2, torch.rand(6)),
    "uint8_out": lambda: export(lambda x: (x * 300).to(torch.uint8), torch.rand(6)),
    "cast_in_branch": lambda: export(cast_in_branch, torch.rand(6)),
    "many_cuts": lambda: export(many_cuts, torch.rand(4)),
    "side_by_side": lambda: export(side_by_side, torch.rand(4)),
    "rank_9": lambda: export(lambda x: (x + 1).view([2] * 9).cos().view(-1) * 2, torch.rand(512)),
    "fourier": lambda: export(lambda x: torch.fft.rfft(x + 1).real * 2, torch.rand(16)),
    "nonzero": lambda: export(lambda x: (x > 0.5).nonzero() * 2, torch.rand(8)),
    "dynamic_diagonal": lambda: export(
        lambda x: (x + 1).diagonal(0, 1, 2) * 2, torch.rand(2, 3, 3), dynamic=({0: Dim("n", max=8)},)
    ),
    **{
        f"attention_{name}": functools.partial(attention, getattr(torch, name))
        for name in ("float16", "bfloat16", "float32")
    },
    "filled": lambda: export(lambda x: torch.empty_like(x).copy_(x.sin()) + 1, torch.rand(4)),
    "rotary": lambda: module(Rotary(), torch.rand(5, 8)),
    "cache": lambda: module(Cache(), torch.rand(1, 2, 1, 4), torch.tensor([3])),
    "tied": lambda: module(Tied(), torch.tensor([1, 2])),
    "keywords": lambda: module(Keywords(), {"left": torch.rand(3), "right": torch.rand(3)}, 2.0, mode="add"),
}
