"""The weights module against the real PyTorch, Pillow, OpenCV, JAX and TensorFlow."""

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from splitcheck.resize import libraries
from splitcheck.resize.weights import Axis, cuda_taps, resample, tap_count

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
def test_float32_weights_against_pytorchs_float32_kernel(shape, mode):
    image = picture(*shape[:2])
    found = resample(image, *(cuda_taps(axis, mode) for axis in axes_of(shape)))
    np.testing.assert_allclose(found, in_pytorch(image, shape[2:], mode=mode, antialias=True), atol=2e-4)


def test_a_window_with_no_pixels_keeps_zero_weights():
    weights = cuda_taps(Axis(4, 8, scale=1.0), "bilinear").weights
    assert weights.dtype == np.float32
    assert weights.sum(1).tolist() == [1] * 4 + [0] * 4


def hold(library, shape, mode, **modules):
    """Runs the very calls that the report suggests."""
    x = picture(*shape[:2])
    scope = {
        "x": x[..., None] if library == "tensorflow" else x,
        "image": Image.fromarray(x),
        "shape": shape[2:],
        **modules,
    }
    for way in libraries.libraries(axes_of(shape), mode)[library]:
        np.testing.assert_allclose(way.apply(x), np.asarray(eval(way.call, scope)).reshape(shape[2:]), atol=4e-3)


@given(shapes, modes)
def test_against_pillow(shape, mode):
    hold("pillow", shape, mode, Image=Image)


@given(shapes, modes)
def test_against_opencv(shape, mode):
    hold("opencv", shape, mode, cv2=cv2)


@settings(max_examples=12)
@given(shapes, modes)
def test_against_jax(shape, mode):
    import jax

    hold("jax", shape, mode, jax=jax)


def test_against_tensorflow():
    tf = pytest.importorskip("tensorflow", reason="TensorFlow is too large for the dev extra")
    for shape in np.random.default_rng(0).integers(2, 70, (40, 4)).tolist():
        for mode in ("bilinear", "bicubic"):
            hold("tensorflow", tuple(shape), mode, tf=tf)


def test_the_two_bicubic_families():
    image, axes = (np.arange(10, dtype=np.float32) / 9).reshape(2, 5), axes_of((2, 5, 4, 10))
    found = {name: ways[0].apply(image) for name, ways in libraries.libraries(axes, "bicubic").items()}
    plain, antialiased = (libraries.pytorch(axes, "bicubic", antialias).apply(image) for antialias in (False, True))
    assert [plain[0, 0], found["opencv"][0, 0]] == pytest.approx([-0.0703125] * 2, abs=1e-7)
    assert [antialiased[0, 0], found["jax"][0, 0], found["pillow"][0, 0]] == pytest.approx([-0.0588235] * 3, abs=1e-7)
    assert np.abs(plain - antialiased).max() == pytest.approx(0.016, abs=1e-3)
