"""A `view` that counts on the layout of attention's result. The reference runs the program with each layout."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim
from torch.export.passes import move_to_device_pass
from torch.nn.attention import SDPBackend, sdpa_kernel

import splitcheck
from splitcheck.graph.attention_layouts import ATTENTION, Layout, broken_reader, dim_order, layouts_on_cuda
from tests.support.models import export
from tests.support.running import audit_without_advice
from tests.support.verifying import seeded


def attend(x):
    """The heads of a sequence-first tensor, as nn.MultiheadAttention makes them."""
    heads = x.view(x.shape[0], 2, 2, -1).permute(1, 2, 0, 3)
    return F.scaled_dot_product_attention(heads, heads, heads)


def viewed(x):
    return attend(x).permute(2, 0, 1, 3).view(x.shape[0] * 2, -1) + 1


def reshaped(x):
    return attend(x).permute(2, 0, 1, 3).reshape(x.shape[0] * 2, -1) + 1


def scaled_first(x):
    return (attend(x) * 2).permute(2, 0, 1, 3).view(x.shape[0] * 2, -1)


def in_a_region(x):
    with torch.autocast("cpu", enabled=False):
        mixed = attend(x)
    return mixed.permute(2, 0, 1, 3).view(x.shape[0] * 2, -1) + 1


def batch_first(x):
    heads = x.view(x.shape[0], 2, 2, -1).transpose(1, 2)
    return F.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).view(x.shape[0], 2, -1) + 1


def masked(x, order):
    """A relative position bias, as in T5, has its heads innermost."""
    heads = x.view(x.shape[0], 2, 2, -1).transpose(1, 2)
    bias = x[:1, :, :4].reshape(1, 2, 2, 2).permute(order)
    return F.scaled_dot_product_attention(heads, heads, heads, bias).transpose(1, 2).view(x.shape[0], 2, -1) + 1


def unbatched(x):
    return F.scaled_dot_product_attention(x, x, x).view(x.shape[0] * 2, -1) + 1


def unbatched_heads(x):
    heads = x.transpose(0, 1)
    return F.scaled_dot_product_attention(heads, heads, heads).transpose(0, 1).view(x.shape[0] * 2, -1) + 1


CASES = {
    "viewed": (viewed, 16, True),
    "reshaped": (reshaped, 16, False),
    "scaled first": (scaled_first, 16, True),
    "in a region": (in_a_region, 16, True),
    "batch first": (batch_first, 16, False),
    "batch first, with heads that no fused kernel takes": (batch_first, 6, True),
    "a dense mask": (lambda x: masked(x, (0, 1, 2, 3)), 16, False),
    "a permuted mask": (lambda x: masked(x, (0, 3, 1, 2)), 16, True),
    "unbatched": (unbatched, 16, True),
    "unbatched heads": (unbatched_heads, 16, False),
}


def exported(name):
    body, width, _ = CASES[name]
    return export(body, seeded(5, 2, width), dynamic=({0: Dim("length", min=2, max=64)},))


class Forced(torch.utils._python_dispatch.TorchDispatchMode):
    def __init__(self, layout):
        super().__init__()
        self.layout = layout

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if "scaled_dot_product" not in func.name():
            return result
        return torch.empty_permuted(result[0].shape, order_of(self.layout, args[0])).copy_(result[0]), *result[1:]


def order_of(layout, query):
    orders = {Layout.CONTIGUOUS: [0, 1, 2, 3], Layout.HEADS_INSIDE: [0, 2, 1, 3]}
    return orders.get(layout) or list(query.dim_order())


def raises(program, *inputs):
    try:
        program.module()(*inputs)
    except RuntimeError as error:
        assert "view size is not compatible" in str(error)
        return True
    return False


@pytest.mark.parametrize("name", CASES)
def test_a_view_is_found_just_where_it_raises(name):
    program = exported(name)
    for layout in Layout:
        with Forced(layout):
            is_broken = raises(program, *program.example_inputs[0])
        assert bool(broken_reader(program.graph_module, lambda _, layout=layout: [layout])) == is_broken
    assert bool(broken_reader(program.graph_module, layouts_on_cuda)) == CASES[name][2]


def test_the_audit_of_the_moved_program_says_so():
    def error(name, **how):
        return audit_without_advice(exported(name), "stock", min_block_size=1, **how).models[0].results[0].compile_error

    assert "CUDA's kernels give another" in error("viewed", device="cuda")
    assert error("viewed") is None
    assert error("batch first", device="cuda") is None


def fixed(name, folder, **how):
    found = splitcheck.fix(exported(name), min_block_size=1, output=folder / "fixed.pt2", **how)
    assert found.report.models[0].fix.verification.verdict == "agrees"
    return torch.export.load(folder / "fixed.pt2")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "how"), [("viewed", {"precision": "float16"}), ("in a region", {}), ("batch first", {"release": "2.10"})]
)
def test_a_fixed_file_holds_for_every_layout(name, how, tmp_path):
    program = fixed(name, tmp_path, **how)
    for layout in Layout:
        with Forced(layout):
            assert not raises(program, seeded(7, 2, 16))


@pytest.mark.cuda
@pytest.mark.parametrize("backend", [SDPBackend.MATH, SDPBackend.EFFICIENT_ATTENTION])
def test_a_fixed_file_runs_on_the_gpu(backend, tmp_path):
    sample = seeded(7, 2, 16)
    moved = move_to_device_pass(fixed("viewed", tmp_path), "cuda:0").module()
    with sdpa_kernel(backend):
        found = moved(sample.cuda())
    torch.testing.assert_close(found.cpu(), viewed(sample), atol=1e-3, rtol=1e-3)


@pytest.mark.cuda
@pytest.mark.parametrize("name", CASES)
def test_a_moved_program_raises_on_the_gpu_where_that_is_predicted(name):
    program = move_to_device_pass(exported(name), "cuda:0")
    assert raises(program, *program.example_inputs[0]) == CASES[name][2]


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("backend", "layout"),
    [
        (SDPBackend.MATH, Layout.CONTIGUOUS),
        (SDPBackend.EFFICIENT_ATTENTION, Layout.HEADS_INSIDE),
        (SDPBackend.FLASH_ATTENTION, Layout.AS_THE_QUERY),
        (SDPBackend.CUDNN_ATTENTION, Layout.AS_THE_QUERY),
    ],
)
def test_each_kernel_of_the_gpu_gives_the_predicted_layout(backend, layout):
    if layout == Layout.AS_THE_QUERY and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this GPU lacks the kernel")
    query = seeded(64, 2, 4, 64).half().cuda().permute(1, 2, 0, 3)
    with sdpa_kernel(backend):
        assert dim_order(ATTENTION(query, query, query)) == order_of(layout, query)
