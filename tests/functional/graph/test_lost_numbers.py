"""Which steps may read a number that float16 cannot hold."""

import pytest
import torch

from splitcheck.graph import nodes
from splitcheck.graph.flow import Flow
from splitcheck.graph.lost_numbers import lost_numbers, masked_by_inputs, readers_of
from splitcheck.graph.typed import rounds, steps
from splitcheck.stages.diagnose.underflow import floors
from tests.support.models import export

BIAS = torch.tensor([0, 0, -torch.inf, -1e9])


def filled(x):
    return (x.exp().masked_fill(x > 0, -1e9) * 2).softmax(-1).log()


def from_a_tensor(x):
    return torch.where(x > 0, x.exp(), torch.tensor(-1e9)).amax(-1).tanh().log()


def from_a_buffer(x):
    return ((x.exp() + BIAS) @ x.T).log()


def written_through_a_view(x):
    scores = x.exp()
    before = scores.log()
    scores[0].fill_(-1e9)
    return before, scores.softmax(-1)


def into_a_branch(x):
    return torch.cond(x.sum() > 0, lambda y: y.softmax(-1), lambda y: y.sigmoid(), (x.masked_fill(x > 0, -1e9),)).log()


def kept_from_one(x):
    return (1 - x.sigmoid().clamp(max=1 - 1e-5)).log(), x.clamp(-1, 1).exp(), (x * 0.99999).exp()


def harmless(x):
    return x.masked_fill(x > 0, -torch.inf).masked_fill(x > 1, -1e4).softmax(-1), x.repeat(70000, 1).exp()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (filled, "mul softmax"),
        (from_a_tensor, "amax tanh"),
        (from_a_buffer, "add matmul"),
        (written_through_a_view, "softmax"),
        (into_a_branch, "sigmoid softmax"),
        (kept_from_one, "log rsub"),
        (harmless, ""),
    ],
)
def test_the_readers_of_a_lost_number(body, expected):
    program = export(body, torch.rand(3, 4))
    flow = Flow(program)
    found = {reader for holder, _ in lost_numbers(flow, torch.float16, None) for reader in readers_of(holder, flow)}
    rounding = filter(rounds, found.intersection(steps(program)))
    assert " ".join(sorted(nodes.packet(step).__name__ for step in rounding)) == expected


def test_the_floor_inside_a_cosine_similarity_is_lost_too():
    program = export(
        lambda x: torch.cosine_similarity(x, x) + torch.cosine_similarity(x, x, eps=1e-4), torch.rand(3, 4)
    )
    assert [floor.constant for floor in floors(program, torch.float16)] == [1e-8]


def test_only_a_mask_that_is_made_of_an_input_can_close_a_row_unseen():
    def body(x, keep):
        causal = torch.arange(x.shape[1])[:, None] >= torch.arange(x.shape[1])
        masks = (None, causal, x @ x.mT, causal & keep, torch.where(keep, x @ x.mT, -torch.inf))
        return [torch.nn.functional.scaled_dot_product_attention(x, x, x, mask) for mask in masks]

    length = torch.export.Dim("length", max=9)
    program = export(body, torch.rand(2, 3, 4), torch.ones(3).bool(), dynamic=({1: length}, {0: length}))
    assert masked_by_inputs(Flow(program)) == set(program.graph.output_node().args[0][3:])
