"""The values that the policies' converters compute, read off the TensorRT layers that they emit."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from splitcheck.graph.resize.weights import Axis, cuda_resize
from tests.support.layers import layers_of, network, run_engine
from tests.support.models import cast_in_branch, export, pixels

HARD = [0, 0.9, 255, 255.9, 256.7, -1.5, -0.5, -256, 1000.25, 3e9, -3e9]
WRAPPED = [0, 0, 255, 255, 0, 255, 0, 0, 232, 0, 0]


def agrees(body, *inputs, **settings):
    given = [given.float() if given.dtype == torch.bfloat16 else given for given in inputs]
    (found,) = run_engine(export(body, *inputs), "default", *given, **settings)
    np.testing.assert_array_equal(found, body(*inputs).numpy())
    return found


def test_the_cast_truncates_then_wraps_and_the_output_is_uint8():
    found = agrees(lambda x: x.to(torch.uint8), torch.tensor(HARD))
    assert found.dtype == np.uint8
    assert found.tolist() == WRAPPED


@pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float32])
def test_the_cast_from_each_type(dtype):
    agrees(lambda x: x.to(torch.uint8).float() + 1, torch.tensor(HARD[:9]).to(dtype))


def test_the_cast_of_integers_that_float32_cannot_hold():
    agrees(lambda x: x.to(torch.uint8), torch.tensor([3_000_000_001, 2**62 + 7, -(2**40) - 1]))


@pytest.mark.parametrize("body", [lambda x: x[1], lambda x: x[:, -1].float() / 4, lambda x: x[2] == -1])
def test_select(body):
    agrees(body, pixels(3, 2, 400))


def test_the_cast_in_a_branch():
    agrees(cast_in_branch, torch.tensor([0.2, 127.4, 300.0, -9.0]))


def test_a_float64_copy_stays_in_the_engine_as_float32():
    assert agrees(lambda x: x.to(torch.uint8).double(), torch.tensor(HARD), truncate_double=True).dtype == np.float32


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_resize_weights_are_the_kernels_under_a_policy_and_not_under_stock(mode):
    def body(x):
        return F.interpolate(x, (234, 416), mode=mode, antialias=True)

    x = pixels(1, 1, 288, 512).float()
    on_cuda = cuda_resize(x.numpy(), (Axis(288, 234), Axis(512, 416)), mode)
    errors = [
        np.abs(run_engine(export(body, x), policy, x, convert_antialiased_resize=True)[0] - on_cuda).max()
        for policy in ("all", "stock")
    ]
    assert errors[0] < 2e-4 < 2e-3 < errors[1]


def test_the_resize_masks_before_it_multiplies():
    def body(x):
        return F.interpolate(x, (5, 6), mode="bilinear", antialias=True)

    x = torch.ones(1, 1, 12, 14)
    x[..., 5, 6] = torch.inf
    np.testing.assert_allclose(run_engine(export(body, x), "default", x)[0], body(x), atol=1e-6)
    kinds = [each.kind for each in layers_of(network(export(body, x), "default"))]
    assert kinds.index("SELECT") < kinds.index("ELEMENTWISE")


def test_a_copy_into_float64_stays_in_the_engine_too():
    def body(x):
        return torch.zeros_like(x, dtype=torch.float64).copy_(x.to(torch.uint8)).float() + 1

    agrees(body, torch.tensor(HARD), truncate_double=True)


def test_a_float64_input_keeps_float64_weights():
    x = pixels(1, 1, 288, 512).double()
    program = export(lambda x: F.interpolate(x, (234, 416), mode="bilinear", antialias=True), x)
    ours, stock = (
        run_engine(program, policy, x.float(), convert_antialiased_resize=True, truncate_double=True)
        for policy in ("all", "stock")
    )
    np.testing.assert_array_equal(ours, stock)
