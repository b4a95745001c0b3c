"""Which steps PyTorch can run on a GPU."""

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch.export.passes import move_to_device_pass

from splitcheck.graph import cuda_kernels, nodes
from splitcheck.graph.cuda_kernels import Kernel, cuda_kernel
from tests.support.models import export, pixels
from tests.support.verifying import seeded


@torch.library.custom_op("kernel_tests::anywhere", mutates_args=())
def anywhere(x: torch.Tensor) -> torch.Tensor:
    return x + 1


@torch.library.custom_op("kernel_tests::on_the_cpu", mutates_args=(), device_types="cpu")
def on_the_cpu(x: torch.Tensor) -> torch.Tensor:
    return x + 1


anywhere.register_fake(torch.empty_like)
on_the_cpu.register_fake(torch.empty_like)


def resize(**how):
    return lambda x: F.interpolate(x, (4, 4), **how)


IMAGE = pixels(1, 3, 9, 9)
SQUARE = seeded(4, 4)
STEPS = {
    "uint8 resize": (resize(mode="bilinear", antialias=True), IMAGE, Kernel.MISSING),
    "uint8 bicubic resize": (resize(mode="bicubic", antialias=True), IMAGE, Kernel.MISSING),
    "uint8 plain resize": (resize(mode="bicubic"), IMAGE, Kernel.MISSING),
    "uint8 nearest": (resize(), IMAGE, Kernel.EXISTS),
    "half resize": (resize(mode="bicubic", antialias=True), IMAGE.half(), Kernel.EXISTS),
    "integer product": (lambda x: x @ x, pixels(4, 4).long(), Kernel.MISSING),
    "integer convolution": (lambda x: F.conv2d(x, x), IMAGE.int(), Kernel.MISSING),
    "integer pool": (lambda x: F.max_pool2d(x, 2), IMAGE.int(), Kernel.MISSING),
    "half product": (lambda x: x @ x, SQUARE.half(), Kernel.EXISTS),
    "singular values": (torch.linalg.svdvals, SQUARE, Kernel.EXISTS),
    "half singular values": (torch.linalg.svdvals, SQUARE.half(), Kernel.MISSING),
    "half Bessel function": (torch.special.bessel_j0, SQUARE.half(), Kernel.MISSING),
    "half histogram": (lambda x: torch.histc(x, 3), SQUARE.half(), Kernel.MISSING),
    "histogram with edges": (lambda x: torch.histogram(x, 3)[0], SQUARE, Kernel.MISSING),
    "a kernel that serves every device": (lambda x: F.pixel_unshuffle(x, 3), IMAGE, Kernel.EXISTS),
    "casts and moves": (lambda x: x.t().to(torch.uint8)[1:].bfloat16(), SQUARE.half(), Kernel.EXISTS),
    "transform": (lambda x: torch.fft.fft(x.float()), SQUARE.half(), Kernel.EXISTS),
    "a running count of a mask": (lambda x: x.cumsum(0), SQUARE > 0, Kernel.EXISTS),
    "the mean of bytes": (lambda x: x.mean(dtype=torch.float32), IMAGE, Kernel.EXISTS),
    "a table of integers": (lambda x: F.embedding(x % 4, x), pixels(4, 4).long(), Kernel.EXISTS),
    "half NMS": (lambda x: torchvision.ops.nms(x, x[0], 0.5), SQUARE.half(), Kernel.EXISTS),
    "own operator": (anywhere, SQUARE, Kernel.EXISTS),
    "own operator in half": (anywhere, SQUARE.half(), Kernel.UNKNOWN),
    "own operator for the CPU": (on_the_cpu, SQUARE, Kernel.MISSING),
}


@pytest.mark.parametrize("name", STEPS)
def test_what_torchs_tables_say_of_a_step(name):
    body, sample, expected = STEPS[name]
    found = set(map(cuda_kernel, export(body, sample).graph.nodes))
    assert found == {Kernel.EXISTS, expected}


def test_a_step_can_be_asked_about_in_another_type():
    (step,) = filter(nodes.is_operator, export(torch.fft.rfft, SQUARE).graph.nodes)
    assert [cuda_kernel(step, dtype) for dtype in (torch.float32, torch.float16)] == [Kernel.EXISTS, Kernel.UNKNOWN]


def test_a_build_of_torch_with_no_cuda_gives_the_same_answers(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setitem(cuda_kernels._TYPES, "histogram", {"has": "", "lacks": ""})
    for name in ("histogram with edges", "singular values", "own operator for the CPU"):
        test_what_torchs_tables_say_of_a_step(name)


@pytest.mark.cuda
@pytest.mark.parametrize("name", [name for name, step in STEPS.items() if step[2] != Kernel.UNKNOWN])
def test_a_step_raises_on_the_gpu_just_where_its_kernel_is_missing(name):
    body, sample, expected = STEPS[name]
    moved = move_to_device_pass(export(body, sample), "cuda:0").module()
    if expected == Kernel.MISSING:
        with pytest.raises((RuntimeError, NotImplementedError)):
            moved(sample.cuda())
    else:
        assert moved(sample.cuda()).is_cuda
