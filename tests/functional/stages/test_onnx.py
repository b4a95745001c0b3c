"""`drift --onnx`, against ONNX Runtime."""

import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from splitcheck.graph.resize.weights import Axis
from splitcheck.stages.drift.onnx_resizes import read_resizes
from tests.functional.stages.test_drift import JSON, saved


def onnx_model(size_in, *outs, opset=19, **attributes):
    names = [f"t{index}" for index in range(len(outs) + 1)]
    nodes = [
        helper.make_node("Resize", [names[i], "", "", f"size{i}"], [names[i + 1]], f"resize{i}", **attributes)
        for i in range(len(outs))
    ]
    sizes = [numpy_helper.from_array(np.array([1, 3, *out]), f"size{i}") for i, out in enumerate(outs)]
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 3, *size])]
        for name, size in ((names[0], size_in), (names[-1], outs[-1]))
    ]
    return helper.make_model(
        helper.make_graph(nodes, "g", *ends, sizes), opset_imports=[helper.make_opsetid("", opset)], ir_version=9
    )


def in_onnx_runtime(model, image):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"t0": image})[0]


@given(
    st.tuples(*[st.integers(4, 50)] * 4).filter(lambda shape: shape[0] != shape[2] and shape[1] != shape[3]),
    st.fixed_dictionaries(
        {
            "mode": st.sampled_from(["linear", "cubic"]),
            "cubic_coeff_a": st.sampled_from([-0.5, -0.75]),
            "exclude_outside": st.integers(0, 1),
            "antialias": st.integers(0, 1),
            "coordinate_transformation_mode": st.sampled_from(
                ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
            ),
        }
    ).filter(lambda each: each["mode"] == "cubic" or each["antialias"] or not each["exclude_outside"]),
)
def test_conventions_against_onnx_runtime(shape, attributes):
    model = onnx_model(shape[:2], shape[2:], **attributes)
    image = np.random.default_rng(0).random((1, 3, *shape[:2]), np.float32)
    convention = read_resizes(model)[0].convention((Axis(shape[0], shape[2]), Axis(shape[1], shape[3])))
    np.testing.assert_allclose(convention.apply(image), in_onnx_runtime(model, image), atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("coefficient", "cut", "mean", "largest", "wrong"),
    [
        (-0.75, 0, 5.3e-3, 4.1e-2, ["cubic_coeff_a", "exclude_outside"]),
        (-0.5, 0, 1.7e-4, 3.7e-2, ["exclude_outside"]),
        (-0.5, 1, 3.3e-7, 1.1e-5, []),
    ],
)
def test_an_export_with_wrong_attributes_is_reported_and_corrected(coefficient, cut, mean, largest, wrong, cli):
    image = torch.rand(1, 3, 800, 600, generator=torch.Generator().manual_seed(0))
    torch.save(image, "image.pt")
    onnx.save(
        onnx_model((800, 600), (224, 224), mode="cubic", antialias=1, cubic_coeff_a=coefficient, exclude_outside=cut),
        "model.onnx",
    )
    run = cli(
        "drift",
        saved((800, 600), (224, 224), "bicubic", antialias=True),
        "--onnx",
        "model.onnx",
        "--write-onnx",
        "good.onnx",
        "--image",
        "image.pt",
        *JSON,
    )
    assert run.code == int(bool(wrong))
    assert [mismatch["code"] for mismatch in run.model["onnx"]["mismatches"]] == wrong
    against = run.model["resizes"][0]["against"]["onnx"]
    if wrong:
        assert against["mean"] == pytest.approx(mean, rel=0.15)
        assert against["max"] == pytest.approx(largest, rel=0.35)
        assert (against["interior"]["max"] < 1e-4) == (
            coefficient == -0.5
        )  # mending the coefficient leaves the edges wrong
    else:
        assert against["mean"] < 1e-6
        assert against["max"] < 2 * largest
    expected = F.interpolate(image, (224, 224), mode="bicubic", antialias=True).numpy()
    assert np.abs(in_onnx_runtime(onnx.load("good.onnx"), image.numpy()) - expected).mean() < 1e-6
    assert cli("drift", "model.pt2", "--onnx", "good.onnx").code == 0


@pytest.mark.parametrize(
    ("how", "attributes", "wrong"),
    [
        ({"antialias": True}, {"opset": 13}, ["exclude_outside", "antialias"]),
        ({"align_corners": True}, {}, ["coordinate_transformation_mode"]),
        ({}, {"coordinate_transformation_mode": "pytorch_half_pixel"}, []),
    ],
)
def test_bilinear_exports(how, attributes, wrong, cli):
    onnx.save(onnx_model((40, 40), (16, 16), mode="linear", **attributes), "model.onnx")
    run = cli(
        "drift",
        saved((40, 40), (16, 16), "bilinear", **how),
        "--onnx",
        "model.onnx",
        "--write-onnx",
        "good.onnx",
        *JSON,
    )
    assert [mismatch["code"] for mismatch in run.model["onnx"]["mismatches"]] == wrong
    image = torch.rand(1, 3, 40, 40)
    np.testing.assert_allclose(
        in_onnx_runtime(onnx.load("good.onnx"), image.numpy()),
        F.interpolate(image, (16, 16), mode="bilinear", **how),
        atol=1e-5,
    )


def test_nodes_that_cannot_be_paired_are_named(cli):
    onnx.save(onnx_model((40, 40), (16, 16), (8, 8), mode="linear"), "model.onnx")
    run = cli("drift", saved((40, 40), (16, 16), "bilinear"), "--onnx", "model.onnx", *JSON)
    assert run.code == 1
    assert run.model["onnx"]["unpaired"] == ["resize1 in model.onnx"]
    assert "onnx" in run.model["resizes"][0]["against"]


def test_onnx_trouble_is_named(pt2, cli, monkeypatch):
    assert "as ONNX" in cli("drift", pt2("bicubic"), "--onnx", pt2("whole")).err
    assert cli("drift", pt2("bicubic"), "--onnx", "a.onnx", "--write-onnx", "a.onnx").code == 2
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "splitcheck.drift.onnx_check", raising=False)
    run = cli("drift", pt2("bicubic"), "--onnx", "a.onnx")
    assert run.code == 3
    assert "splitcheck[onnx]" in run.err


def constant(name, **value):
    return helper.make_node("Constant", [], [name], **value)


def one_resize(inputs, *before, opset=19, extra_input=None, **attributes):
    """From 30x40 to a size that the file does not state."""
    resize = helper.make_node("Resize", ["t0", *inputs], ["out"], "resize", mode="linear", **attributes)
    image, out = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in (("t0", [1, 3, 30, 40]), ("out", None))
    )
    extra = [helper.make_tensor_value_info(extra_input, onnx.TensorProto.FLOAT, [4])] if extra_input else []
    graph = helper.make_graph([*before, resize], "g", [image, *extra], [out])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


SCALES = ["", "s"]
SIZES = ["", "", "s"]
FORMS = {
    "scales, width first": lambda: one_resize(SCALES, constant("s", value_floats=[0.33, 0.55]), axes=[3, 2]),
    "scales, from the end": lambda: one_resize(SCALES, constant("s", value_floats=[0.33, 0.55]), axes=[-2, -1]),
    "the scale of one axis": lambda: one_resize(SCALES, constant("s", value_floats=[0.33]), axes=[3]),
    "sizes, width first": lambda: one_resize(SIZES, constant("s", value_ints=[13, 17]), axes=[3, 2]),
    "value_floats": lambda: one_resize(SCALES, constant("s", value_floats=[1.0, 1.0, 0.55, 0.33])),
    "joined constants": lambda: one_resize(
        SCALES,
        constant("a", value_floats=[1.0, 1.0]),
        constant("b", value_floats=[0.55, 0.33]),
        helper.make_node("Concat", ["a", "b"], ["s"], axis=0),
    ),
    **{
        policy: lambda policy=policy: one_resize(
            SIZES, constant("s", value_ints=[17, 17]), axes=[2, 3], keep_aspect_ratio_policy=policy
        )
        for policy in ("not_larger", "not_smaller")
    },
    "opset 10": lambda: one_resize(
        ["s"], constant("s", value=numpy_helper.from_array(np.float32([1, 1, 0.5, 0.33]))), opset=10
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_way_to_write_a_resize_is_read_as_onnx_runtime_runs_it(form):
    model = FORMS[form]()
    image = np.random.default_rng(0).random((1, 3, 30, 40), np.float32)
    expected = in_onnx_runtime(model, image)
    (resize,) = read_resizes(model)
    (height, width) = expected.shape[2:]
    axes = (Axis(30, height), Axis(40, width))
    assert resize.fits(axes)
    assert not resize.fits((Axis(30, height + 1), Axis(40, width)))
    np.testing.assert_allclose(resize.convention(axes).apply(image), expected, atol=2e-5)


@pytest.mark.parametrize(
    ("model", "why"),
    [
        (lambda: one_resize(SCALES, extra_input="s"), "computed at run time"),
        (lambda: one_resize(SCALES, constant("s", value_floats=[1.0, 2.0, 0.5, 0.5])), "the channels"),
        (
            lambda: one_resize(SIZES, constant("s", value_ints=[1, 3, 15, 20]), keep_aspect_ratio_policy="not_larger"),
            "keep_aspect_ratio_policy",
        ),
    ],
)
def test_a_node_that_cannot_be_read_is_unchecked(model, why, cli):
    onnx.save(model(), "model.onnx")
    run = cli("drift", saved((30, 40), (15, 20), "bilinear"), "--onnx", "model.onnx")
    assert run.code == 1
    assert why in run.words
    assert "is unchecked" in run.words


def test_opset_10_is_asymmetric_and_cannot_be_corrected(cli):
    onnx.save(FORMS["opset 10"](), "model.onnx")
    command = ("drift", saved((30, 40), (15, 13), "bilinear"), "--onnx", "model.onnx")
    assert "coordinate_transformation_mode=asymmetric and needs half_pixel" in cli(*command).words
    run = cli(*command, "--write-onnx", "good.onnx")
    assert run.code == 3
    assert "opset 10" in run.err
