"""The weights module against the real PyTorch, Pillow, OpenCV and JAX."""

import math
from fractions import Fraction

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from splitcheck.graph.resize import libraries
from splitcheck.graph.resize.weights import Axis, cuda_resize, cuda_taps, resample, tap_count

modes = st.sampled_from(["bilinear", "bicubic"])
sizes = st.integers(2, 70)
shapes = st.tuples(sizes, sizes, sizes, sizes)


def picture(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width)).astype(np.float32)


def in_pytorch(image, size=None, **how):
    return F.interpolate(torch.from_numpy(image)[None, None], size, **how)[0, 0].numpy()


def axes_of(shape, align_corners=False):
    return Axis(shape[0], shape[2], align_corners), Axis(shape[1], shape[3], align_corners)


@settings(max_examples=300)
@given(st.integers(2, 400), st.integers(2, 400), modes, st.sampled_from(["size", "corners", "scale"]))
def test_tap_count_against_the_pixels_that_pytorch_reads(size_in, size_out, mode, given_as):
    """A NaN spreads to each output pixel whose window holds it, even at a weight of zero."""
    scale = (size_out + 0.4) / size_in if given_as == "scale" else None
    if size_in == size_out:
        return  # the CPU kernel copies such an axis
    how = (
        {"scale_factor": (1.0, scale)}
        if scale
        else {"size": (size_in, size_out), "align_corners": given_as == "corners"}
    )
    weights = in_pytorch(np.eye(size_in), mode=mode, antialias=True, **how)
    reads = np.isnan(in_pytorch(np.where(np.eye(size_in), np.nan, 0), mode=mode, antialias=True, **how))
    count = tap_count(Axis(size_in, size_out, given_as == "corners", scale), mode)
    assert (weights != 0).sum(0).max() <= count == reads.sum(0).max()


@pytest.mark.parametrize(
    ("size_in", "size_out", "count"),
    [(288, 234, 3), (640, 224, 6), (1080, 360, 6), (673, 224, 6), (720, 224, 7), (1080, 224, 10)],
)
def test_tap_counts_near_the_limit(size_in, size_out, count):
    assert tap_count(Axis(size_in, size_out), "bilinear") == count


@given(shapes, modes, st.booleans(), st.booleans())
def test_against_pytorch(shape, mode, antialias, corners):
    image = picture(*shape[:2]).astype(np.float64)
    expected = in_pytorch(image, shape[2:], mode=mode, antialias=antialias, align_corners=corners)
    np.testing.assert_allclose(
        libraries.pytorch(axes_of(shape, corners), mode, antialias).apply(image), expected, atol=1e-9
    )


@given(shapes, modes)
def test_the_cuda_kernel_is_near_the_cpu_kernel(shape, mode):
    image = picture(*shape[:2])
    found = resample(image, *(cuda_taps(axis, mode) for axis in axes_of(shape)))
    np.testing.assert_allclose(found, in_pytorch(image, shape[2:], mode=mode, antialias=True), atol=4e-3)


def as_matrix(taps, size_in):
    matrix = np.zeros((len(taps.indices), size_in), np.float32)
    np.add.at(matrix, (np.arange(len(matrix))[:, None], taps.indices), taps.weights)
    return matrix


def test_the_cuda_kernel_does_not_round_the_centre_and_the_cpu_kernel_does():
    cuda = as_matrix(cuda_taps(Axis(512, 416), "bilinear"), 512)
    cpu = in_pytorch(np.eye(512, dtype=np.float32), (512, 416), mode="bilinear", antialias=True).T
    assert np.flatnonzero(cuda[200]).tolist() == [246, 247]
    assert cuda[200, 246:248].tolist() == np.float32([0.657888472, 0.342111588]).tolist()
    assert cpu[200, 246:248].tolist() == np.float32([0.6578875, 0.34211254]).tolist()
    assert (cuda != cpu).any(1).sum() == 404


def rounded(exact):
    """The nearest float32 to a fraction, ties to even."""
    unit = Fraction(2) ** (math.frexp(exact)[1] - 24)
    return round(exact / unit) * unit


def machine_code(index, size_in, size_out, mode):
    """One pixel's weights in exact arithmetic, with one rounding for each instruction that cuobjdump lists."""
    half = Fraction(1, 2)
    scale = rounded(Fraction(size_in, size_out))
    support = max(scale, 1) * (1 if mode == "bilinear" else 2)
    first = max(int(rounded(rounded((index + half) * scale - support) + half)), 0)
    last = min(int(rounded(rounded((index + half) * scale + support) + half)), size_in)
    offset = rounded(first - (index + half) * scale)
    inverse = rounded(Fraction(1) / max(scale, 1))
    weights = {}
    total = 0
    for tap in range(last - first):
        x = abs(rounded(rounded(rounded(offset + tap) + half) * inverse))
        if mode == "bilinear":
            weight = max(rounded(1 - x), 0)
        elif x < 1:
            weight = rounded(x * rounded(x * rounded(x * 3 * half - 5 * half)) + 1)
        else:
            weight = -half * rounded(x * rounded(x * rounded(x - 5) + 8) - 4) if x < 2 else 0
        weights[first + tap] = weight
        total = rounded(total + weight)
    return {pixel: float(rounded(weight / total)) for pixel, weight in weights.items()}


@given(st.integers(2, 4000), st.integers(40, 900), modes, st.data())
def test_the_cuda_weights_follow_the_machine_code(size_in, size_out, mode, data):
    index = data.draw(st.integers(0, size_out - 1))
    pixels, weights, inside = (tap[index] for tap in cuda_taps(Axis(size_in, size_out), mode))
    found = dict(zip(pixels[inside].tolist(), weights[inside].tolist(), strict=True))
    assert found == machine_code(index, size_in, size_out, mode)


@pytest.mark.cuda
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize(("size_in", "size_out"), [(512, 416), (288, 234), (673, 224), (1080, 224), (224, 500)])
def test_the_weights_read_out_of_the_real_cuda_kernel(size_in, size_out, corners, mode):
    """Each row of an identity matrix is an image of its own, one pixel high."""
    images = torch.eye(size_in, device="cuda")[None, :, None]
    real = F.interpolate(images, (1, size_out), mode=mode, antialias=True, align_corners=corners)[0, :, 0].T
    np.testing.assert_array_equal(as_matrix(cuda_taps(Axis(size_in, size_out, corners), mode), size_in), real.cpu())


@pytest.mark.cuda
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_the_simulation_equals_the_real_cuda_kernel(mode):
    image = picture(288, 512)
    real = F.interpolate(torch.from_numpy(image).cuda()[None, None], (234, 416), mode=mode, antialias=True)
    np.testing.assert_array_equal(cuda_resize(image, axes_of((288, 512, 234, 416)), mode), real[0, 0].cpu())


def test_an_infinite_pixel_spreads_as_in_pytorch():
    image = np.ones((12, 14), np.float32)
    image[5, 6] = np.inf
    expected = in_pytorch(image, (5, 6), mode="bilinear", antialias=True)
    assert np.isinf(expected).any()
    np.testing.assert_allclose(cuda_resize(image, axes_of((12, 14, 5, 6)), "bilinear"), expected, atol=1e-6)


def test_a_window_with_no_pixels_keeps_zero_weights():
    weights = cuda_taps(Axis(4, 8, scale=1.0), "bilinear").weights
    assert weights.dtype == np.float32
    assert weights.sum(1).tolist() == [1] * 4 + [0] * 4


def hold(library, shape, mode, **modules):
    """Runs the very calls that the report suggests."""
    x = picture(*shape[:2])
    scope = {"x": x, "image": Image.fromarray(x), "shape": shape[2:], **modules}
    for way in libraries.libraries(axes_of(shape), mode)[library]:
        np.testing.assert_allclose(way.apply(x), np.asarray(eval(way.call, scope)).reshape(shape[2:]), atol=4e-3)


@given(shapes, modes)
def test_against_pillow(shape, mode):
    hold("pillow", shape, mode, Image=Image)


@given(shapes, modes)
def test_against_opencv(shape, mode):
    hold("opencv", shape, mode, cv2=cv2)


@pytest.mark.slow
@settings(max_examples=6)
@given(shapes, modes)
def test_against_jax(shape, mode):
    import jax

    hold("jax", shape, mode, jax=jax)


def test_the_two_bicubic_families():
    image = (np.arange(10, dtype=np.float32) / 9).reshape(2, 5)
    axes = axes_of((2, 5, 4, 10))
    found = {name: ways[0].apply(image) for name, ways in libraries.libraries(axes, "bicubic").items()}
    plain, antialiased = (libraries.pytorch(axes, "bicubic", antialias).apply(image) for antialias in (False, True))
    assert [plain[0, 0], found["opencv"][0, 0]] == pytest.approx([-0.0703125] * 2, abs=1e-7)
    assert [antialiased[0, 0], found["jax"][0, 0], found["pillow"][0, 0]] == pytest.approx([-0.0588235] * 3, abs=1e-7)
    assert np.abs(plain - antialiased).max() == pytest.approx(0.016, abs=1e-3)
