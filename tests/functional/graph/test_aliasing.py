"""Which inputs a program writes to. The reference is whether eager PyTorch changes them."""

import pytest
import torch
import torch.nn.functional as F

from splitcheck.graph import interface, nodes
from splitcheck.graph.walks import first_writer, writes_to
from tests.support.models import export


@torch.no_grad()
def in_a_region(x, other):
    x[0].add_(other[0])


@torch.no_grad()
def row_and_sum(x, other):
    return x[0], x + other


WAYS = {
    "an idle dropout": lambda x, other: F.dropout(x, training=False).add_(other),
    "an idle cast": lambda x, other: x.type_as(other).add_(1),
    "a cast that copies": lambda x, other: x.to(torch.float32, copy=True).add_(1),
    "a product of one set": lambda x, other: torch.cartesian_prod(x[0]).add_(1),
    "an argument for the result": lambda x, other: torch.add(other, 1, out=x),
    "a reshape that is a view": lambda x, other: x[:, :2].reshape(2, 2, 1).add_(1),
    "a reshape that copies": lambda x, other: x.t().reshape(6).add_(1),
    "a size from the data": lambda x, other: x[other[:, 0] > 0][:, :2].flatten().add_(1),
    "a region": in_a_region,
    "a view from a region": lambda x, other: row_and_sum(x, other)[0].add_(1),
    "a new tensor from a region": lambda x, other: row_and_sum(x, other)[1].add_(1),
    "a branch's own tensor": lambda x, other: torch.cond(other.sum() > 0, *[lambda y: (y * 2).relu_()] * 2, (x,)),
}


def exported(write):
    def body(x, other):
        write(x, other)
        return x + other

    return export(body, torch.zeros(2, 3), torch.ones(2, 3))


@pytest.mark.parametrize("write", WAYS.values(), ids=WAYS)
def test_an_input_counts_as_written_where_pytorch_changes_it(write):
    program = exported(write)
    program.module()(x := torch.zeros(2, 3), torch.ones(2, 3))
    assert list(interface.written(program)) == ["inputs_0"] * bool(x.any())


@pytest.mark.parametrize("way", ["an idle dropout", "a region", "a view from a region"])
def test_the_write_is_found_from_its_tensor_and_from_no_other(way):
    x, other = nodes.user_inputs(exported(WAYS[way]))
    assert list(map(nodes.op_name, writes_to(x))) == ["aten.add_.Tensor"]
    assert not writes_to(other)
    assert first_writer(x).graph is x.graph
