"""The layers' rules, against eager PyTorch through the real converters, and on networks that are written by hand."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from splitcheck.toolchain.networks.layers import LayerReader
from splitcheck.toolchain.networks.simulation.evaluate import Evaluator
from splitcheck.toolchain.networks.simulation.layer import EngineFails, NotSimulated
from tests.support.layers import layers_of, network, trt
from tests.support.models import export, module

aten = torch.ops.aten


class Vision(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = nn.Sequential(
            nn.Conv2d(4, 6, 3, 2, (1, 2), 2, groups=2),
            nn.BatchNorm2d(6),
            nn.PReLU(6),
            nn.ConvTranspose2d(6, 4, 3, 2, 1, 1, groups=2),
            nn.GroupNorm(2, 4),
            nn.MaxPool2d(3, 2, 1),
            nn.GELU("tanh"),
            nn.ReflectionPad2d(2),
            nn.AvgPool2d(3, 1, 1, count_include_pad=False),
            nn.Upsample((9, 7), mode="bicubic"),
            nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
            nn.Upsample((5, 6)),
            nn.ConstantPad2d(1, 0.5),
            nn.LayerNorm(8),
        )
        self.steps[1].running_mean.uniform_()

    def forward(self, x, grid):
        return F.grid_sample(self.steps(x), grid, padding_mode="border", align_corners=False).softmax(1)


def indexed(x, at):
    values, order = x.topk(2)
    written = x.scatter(1, order, values.neg()).index_put((at,), x[:2].cumsum(1))
    return torch.cat([written.gather(1, order), x[at, 1:3]]) + torch.arange(x.shape[0] + 2)[:, None], (x > 0).nonzero()


def bags(table, ids, offsets):
    return aten._embedding_bag(table, ids, offsets, False, 1)[0]


def attend(query, memory, mask):
    causal = F.scaled_dot_product_attention(query, memory, memory, is_causal=True, enable_gqa=True)
    return F.scaled_dot_product_attention(query, causal, causal, mask) @ query.mT


def branch(x):
    return torch.cond(x.sum() > 0, lambda v: v.sqrt().mean(0), lambda v: v.amin(0), (x,))


def randoms(*shapes):
    return [torch.randn(shape, generator=torch.Generator().manual_seed(0)) for shape in shapes]


CASES = {
    "vision": (
        Vision().eval(),
        randoms((2, 4, 11, 12), (2, 3, 3, 2)),
        "CONVOLUTION DECONVOLUTION POOLING RESIZE SCALE",
    ),
    "indices": (indexed, [*randoms((4, 5)), torch.tensor([3, 0])], "TOPK SCATTER GATHER NON_ZERO"),
    "nested loops": (bags, [*randoms((5, 3)), torch.tensor([4, 0, 1, 2]), torch.tensor([0, 1, 1])], "LOOP_OUTPUT"),
    "attention": (attend, [*randoms((1, 4, 3, 8), (1, 2, 5, 8)), torch.eye(3) < 1], "ATTENTION_INPUT"),
    "one branch": (branch, [torch.ones(2, 3)], "CONDITIONAL_OUTPUT"),
    "the other": (branch, [-torch.ones(2, 3)], "CONDITIONAL_OUTPUT"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_whole_engine_gives_what_eager_does(name):
    body, inputs, kinds = CASES[name]
    found = network(module(body, *inputs) if isinstance(body, nn.Module) else export(body, *inputs))
    assert set(kinds.split()) <= {layer.kind for layer in layers_of(found)}
    expected = body(*inputs)
    torch.testing.assert_close(found.simulate(*inputs), list(expected) if name == "indices" else [expected])


def test_sizes_are_worked_out_at_run_time():
    def body(x):
        return x.flatten()[1:].cumsum(0) * torch.arange(x.numel() - 1)

    found = network(export(body, torch.rand(3, 2), dynamic=({0: Dim("rows", min=2, max=9)},)))
    torch.testing.assert_close(found.simulate(x := torch.rand(7, 2))[0], body(x))


def evaluated(define, *inputs):
    """`define` adds layers to a network that has these inputs, and returns the last. They are read in reverse."""
    builder = trt.Builder(trt.Logger(trt.Logger.INTERNAL_ERROR))
    net = builder.create_network(0)
    reader = LayerReader()
    types = {torch.float32: trt.float32, torch.int64: trt.int64}
    given = [net.add_input(f"in{at}", types[each.dtype], each.shape) for at, each in enumerate(inputs)]
    result = reader.wire(define(net, *given).get_output(0))
    layers = [reader.layer(net.get_layer(index)) for index in reversed(range(net.num_layers))]
    return Evaluator(layers).value(result, dict(zip(map(reader.wire, given), inputs, strict=True))).tolist()


def test_tensorrts_rules_hold_where_pytorch_has_others():
    a = torch.tensor([-7, 7])
    b = torch.tensor([2, 2])
    assert evaluated(lambda net, a, b: net.add_elementwise(a, b, trt.ElementWiseOperation.DIV), a, b) == [-3, 3]
    assert evaluated(lambda net, a, at: net.add_gather(a, at, 0), a, torch.tensor([1, 2])) == [7, 0]
    assert evaluated(lambda net, a: net.add_reduce(a, trt.ReduceOperation.AVG, 1, False), torch.tensor([1, 2])) == 1

    def zero_copies_a_size(net, x):
        layer = net.add_shuffle(x)
        layer.reshape_dims = (0, 1, -1)
        return layer

    assert evaluated(zero_copies_a_size, torch.eye(2)) == [[[1, 0]], [[0, 1]]]


def test_what_would_stop_an_engine_and_what_has_no_rule():
    def sliced(net, x, start):
        layer = net.add_slice(x, (0,), (2,), (1,))
        layer.set_input(1, start)
        return layer

    with pytest.raises(EngineFails, match="slices 2 to 3"):
        evaluated(sliced, torch.ones(3), torch.tensor([2]))
    with pytest.raises(NotSimulated, match="EINSUM"):
        evaluated(lambda net, x: net.add_einsum([x], "ij->ji"), torch.eye(2))


@pytest.mark.parametrize(
    ("dtype", "levels"),
    [("INT8", [0, 2, -2, 17, 127]), ("FP8", [0.5, 2.5, -1.5, 16, 448]), ("FP4", [0.5, 2, -1.5, 6, 6])],
)
def test_quantization_rounds_ties_to_even_and_saturates(dtype, levels):
    half = np.array(0.5, np.float32)

    def round_trip(net, x):
        scale = net.add_constant((), half).get_output(0)
        return net.add_dequantize(
            net.add_quantize(x, scale, getattr(trt.DataType, dtype)).get_output(0), scale, trt.float32
        )

    assert evaluated(round_trip, torch.tensor([0.5, 2.5, -1.5, 17, 999]) / 2) == [level / 2 for level in levels]


@pytest.mark.parametrize(
    ("dtype", "data", "values"),
    [("BF16", [0x80, 0x3F, 0x20, 0xC0], [1, -2.5]), ("INT4", [0xF7], [7, -1]), ("FP4", [0xB7], [6, -1.5])],
)
def test_weights_of_a_type_that_numpy_lacks(dtype, data, values):
    held = np.array(data, np.uint8)
    weights = trt.Weights(getattr(trt.DataType, dtype), held.ctypes.data, 2)
    assert evaluated(lambda net: net.add_constant((2,), weights)) == values
