"""What splitcheck predicts of a program on the GPU, against a real one."""

import copy

import pytest
import torch
import torchvision
from torch import nn
from torch.export import Dim
from torch.export.passes import move_to_device_pass
from torch.utils._pytree import tree_leaves

import splitcheck
from splitcheck.graph import nodes
from splitcheck.graph.copying import copy_program
from splitcheck.graph.moving import move_to_gpu
from splitcheck.toolchain.call.compile_call import CompileCall
from splitcheck.toolchain.call.ranges import Ranges
from splitcheck.toolchain.partitioning.lower import lower
from splitcheck.toolchain.quiet import quiet
from tests.support.models import export
from tests.support.verifying import seeded

pytestmark = pytest.mark.cuda


def resnet():
    net = torchvision.models.resnet18().eval()
    return torch.export.export(net, (seeded(2, 3, 32, 32),), dynamic_shapes=({0: Dim("batch", max=32)},))


def encoder():
    return torch.export.export(nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval(), (seeded(2, 6, 32),))


def inverse_order():
    def body(x, order):
        inverse = torch.empty_like(order)
        inverse[order] = torch.arange(8)
        return x[inverse] + torch.ones(4).to("cpu", torch.float32)

    return export(body, seeded(8, 4), torch.randperm(8))


def described(module):
    def tensors(node):
        leaves = [leaf for leaf in tree_leaves(nodes.value(node)) if isinstance(leaf, torch.Tensor)]
        return [(leaf.device.type, leaf.dtype, leaf.ndim) for leaf in leaves]

    return [(nodes.op_name(node), tensors(node)) for node in nodes.walk(module) if node.op == "call_function"]


@pytest.mark.parametrize("make", [resnet, encoder, inverse_order])
def test_a_moved_program_is_as_predicted_and_lowers_alike(make):
    torch.manual_seed(0)
    program = make()
    predicted = copy_program(program)
    move_to_gpu(predicted)
    real = move_to_device_pass(copy.deepcopy(program), "cuda:0")
    assert described(predicted.graph_module) == described(real.graph_module)
    with quiet():
        ours = lower(CompileCall(program, Ranges(program, {}), device="cuda"))
        theirs = lower(CompileCall(real, Ranges(real, {})))
    assert described(ours.module) == described(theirs.module)
    assert ours.narrowed == theirs.narrowed == {}
    inputs = program.example_inputs[0]
    on_gpu = real.module()(*(value.cuda() for value in inputs))
    torch.testing.assert_close(on_gpu.cpu(), program.module()(*inputs), atol=2e-2, rtol=2e-2)


def test_nms_takes_boxes_and_scores_of_different_types_on_the_gpu():
    corners = seeded(6, 2).abs().cuda()
    boxes = torch.cat([corners, corners + 1], 1)
    scores = seeded(6).cuda()
    assert torch.equal(torchvision.ops.nms(boxes, scores.half(), 0.5), torchvision.ops.nms(boxes, scores, 0.5))


def test_the_python_api_hands_over_the_program_that_its_recipe_is_for():
    sample = seeded(4)
    program = export(lambda x: x.exp2() + torch.ones(4), sample)
    moved = splitcheck.fix(program, min_block_size=1).program
    torch.testing.assert_close(moved.module()(sample.cuda()).cpu(), sample.exp2() + 1)
    assert splitcheck.fix(program, min_block_size=1, device="cpu").program.module()(sample).device.type == "cpu"
