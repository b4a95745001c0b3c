"""Which steps count as arithmetic on lengths, positions and lasting state."""

import pytest
import torch
import torch.nn.functional as F

from splitcheck.graph import nodes
from splitcheck.graph.flow import Flow
from splitcheck.graph.positions import on_integers, on_state
from splitcheck.graph.typed import rounds, steps
from tests.support.models import export

WEIGHT = torch.rand(4, 4)


def shortened(x, lengths):
    return F.linear(x, WEIGHT).relu(), ((lengths - 1) / 2 + 1).floor().int()


def rotary(x, lengths):
    with torch.no_grad():
        angles = lengths[:, None].float() @ WEIGHT[:1]
    return (x * angles.cos()).tanh()


def masked_mean(x, lengths):
    keep = (x > 0.5).float()
    return ((x * keep).mean(1) / keep.sum(1)).tanh()


def by_a_size(x, lengths):
    return (x.exp() / x.shape[0]).tanh() + torch.zeros(x.shape)


def warped(x, lengths):
    moved = torch.arange(4.0) + F.linear(x, WEIGHT).tanh()
    grid = (moved / 2 - 1).view(1, -1, 2, 2)
    return F.grid_sample(x.exp()[None, None], grid, align_corners=True).sigmoid()


def in_a_branch(x, lengths):
    return torch.cond(x.sum() > 0, lambda y, n: n / 2, lambda y, n: n * 3, (x, lengths.float())).floor()


def written(x, lengths):
    table = x.new_zeros(x.shape)
    table[:, 0] = lengths
    return table.floor()


def pixels_and_indices(x, lengths):
    return (x.byte().float() / 255).exp() + F.embedding(lengths, x).exp()


def as_values(x, lengths):
    column = lengths[:, None]
    return torch.cat([x.exp(), column], 1), torch.where(x > 0, column, x.tanh()), x.index_select(0, lengths)


def learnt_phases(x, lengths):
    times = lengths[:, None].float()
    return (F.linear(times, x[:1].T) * 2).sin() + (times * x).cos(), F.linear(times, x[:1].T).relu()


def degrees(x, lengths):
    return x.new_zeros(3).index_add(0, lengths, torch.ones_like(x[:, 0])).rsqrt(), x.index_add(0, lengths, x)


def names(found, program):
    return " ".join(sorted(nodes.packet(node).__name__ for node in filter(rounds, found.intersection(steps(program)))))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (shortened, "add floor"),
        (rotary, "cos matmul"),
        (masked_mean, "div sum"),
        (by_a_size, "div"),
        (warped, "add div grid_sampler sub"),
        (in_a_branch, "div floor mul"),
        (written, "copy_ floor"),
        (pixels_and_indices, ""),
        (as_values, "cat where"),
        (learnt_phases, "cos linear mul mul sin"),
        (degrees, "index_add rsqrt"),
    ],
)
def test_the_steps_on_integers(body, expected):
    rows = {0: torch.export.Dim("rows", max=9)}
    program = export(body, torch.rand(3, 4), torch.tensor([2, 1, 0]), dynamic=(rows, rows))
    assert names(on_integers(Flow(program), {}), program) == expected


def running_mean(m, x):
    m.state.copy_(m.state * 0.99 + x.exp())
    return (m.state[0] / 2).tanh()


def clock(m, x):
    m.state.add_(1)
    return (m.state * x * 2).sin().exp()


def recurrent(m, x):
    m.state.copy_(F.linear(m.state, WEIGHT).tanh() + x)
    return x.exp()


def in_a_region(m, x):
    total = m.state + x.exp()
    with torch.no_grad():
        return m.state.copy_(total).clone()


def in_a_loop(m, x):
    def body(turn, total, last):
        return turn + 1, total + x.exp(), x.tanh()

    return torch._higher_order_ops.while_loop(lambda turn, *_: turn < 3, body, (torch.tensor(0), x * 2, x * 3))


class WithState(torch.nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body
        self.register_buffer("state", torch.zeros(3, 4))

    def forward(self, x):
        return self.body(self, x)


@pytest.mark.parametrize(
    ("body", "expected"),
    [(running_mean, "add div mul"), (clock, "mul mul sin"), (recurrent, ""), (in_a_region, "add"), (in_a_loop, "add")],
)
def test_the_steps_on_state(body, expected):
    program = torch.export.export(WithState(body), (torch.rand(3, 4),))
    assert names(on_state(Flow(program)), program) == expected


def test_a_functional_graph_has_the_same_state():
    program = torch.export.export(WithState(running_mean), (torch.rand(3, 4),)).run_decompositions({})
    assert {"add", "mul"} <= set(names(on_state(Flow(program)), program).split())
