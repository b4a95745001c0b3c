"""The steps that generated models are made of. To add one, write a function and give it a family.

A step takes a float32 tensor `x` of the shape (batch, length, WIDTH), and returns one of the same shape. Its second
argument is a `Place`, which has whatever else it may use. Every choice comes from `at.pick`, so a seed decides it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F

WIDTH = 8
HALF = WIDTH // 2


@dataclass(frozen=True)
class Step:
    run: Callable
    family: str
    needs_fixed_sizes: bool
    needs_dynamic_sizes: bool

    @property
    def name(self):
        return self.run.__name__


STEPS: list[Step] = []


def step(family, needs_fixed_sizes=False, needs_dynamic_sizes=False):
    def listed(run):
        STEPS.append(Step(run, family, needs_fixed_sizes, needs_dynamic_sizes))
        return run

    return listed


@step("arithmetic")
def linear(x, at):
    return F.linear(x, at.weight, at.bias)


@step("arithmetic")
def activation(x, at):
    return at.pick(F.relu, F.gelu, F.silu, torch.tanh, torch.sin)(x)


@step("arithmetic")
def residual(x, at):
    return at.pick(torch.add, torch.mul, torch.maximum)(x, at.earlier.tanh())


@step("arithmetic")
def norm(x, at):
    return F.layer_norm(x + at.bias, (WIDTH,))


@step("arithmetic")
def convolution(x, at):
    kernel = torch.stack([at.weight, at.weight.T, -at.weight], -1)
    return F.conv1d(x.transpose(1, 2), kernel, at.bias, padding=1).transpose(1, 2)


@step("views")
def swapped_halves(x, at):
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1)


@step("views")
def shuffled_channels(x, at):
    return x.unflatten(2, (2, HALF)).transpose(2, 3).flatten(2) + at.bias


@step("views")
def first_position(x, at):
    return x - x[:, :1].expand_as(x) / 2


@step("writes")
def write_to_a_slice(x, at):
    y = x * 2
    y[..., :HALF] = at.earlier[..., HALF:]
    return y


@step("writes")
def write_through_a_view(x, at):
    y = x + at.bias
    y.transpose(1, 2)[:, at.pick(0, 3, WIDTH - 1)].mul_(-2)
    return y


@step("writes")
def write_after_a_read(x, at):
    y = x + at.bias
    before = y.sin()
    y.clamp_(max=0.25)
    return y + before


@step("masks")
def zeroed_padding(x, at):
    return x.masked_fill(~at.keep[..., None], 0)


@step("masks")
def masked_attention(x, at):
    scores = x.tanh() @ x.tanh().transpose(1, 2)
    closed = at.pick(-1e4, -1e9, -torch.inf)
    return scores.masked_fill(~at.keep[:, None], closed).softmax(-1) @ x


@step("masks")
def masked_logits(x, at):
    at.output(x.masked_fill(~at.keep[..., None], at.pick(-1e4, -1e9, -torch.inf)))
    return x + at.bias


@step("masks")
def leaky(x, at):
    return torch.where(x > 0, x, x * at.bias)


@step("branches")
def branch(x, at):
    """`torch.cond` would start a compiler, which takes longer than all the rest of an export."""
    taken, other = at.pick(torch.sin, torch.tanh), at.pick(torch.cos, torch.sigmoid)
    branches = (lambda y: (taken(y) * 2,)), (lambda y: (other(y) - 1,))
    (y,) = torch.ops.higher_order.cond(at.given.mean() > 0, *branches, (x.contiguous(),))
    return y


@step("state")
def running_mean(x, at):
    at.state.copy_(at.state / 2 + x.mean((0, 1)))
    return x + at.state


@step("state")
def counter(x, at):
    y = x + at.state
    at.state.add_(1)
    return y


@step("sizes")
def positions(x, at):
    return x + (torch.arange(x.shape[1])[:, None] * at.bias).cos()


@step("sizes")
def share_of_the_sum(x, at):
    return x + x.sum(1, keepdim=True) / x.shape[1]


@step("sizes")
def delayed(x, at):
    return x + F.pad(x, (0, 0, 1, 0))[:, :-1]


@step("outputs")
def pooled_output(x, at):
    at.output(at.pick(torch.mean, torch.amax)(x, 1))
    return x * at.bias


@step("outputs")
def faint_output(x, at):
    at.output(x.cos() * at.pick(1e-3, 1e-8))
    return x + 1


@step("outputs")
def labels(x, at):
    at.output((x + at.bias).argmax(-1))
    return x * 2


@step("cuts")
def in_pytorch(x, at):
    """No release converts `lgamma`, so the model has an engine on each side of it."""
    return (x.tanh() + 4).lgamma() - 2
