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
from PIL import Image

from splitcheck.drift.onnx_resizes import read_resizes
from splitcheck.resize.weights import Axis
from tests.support.archives import labelled_cuda
from tests.support.models import export

JSON = ("--format", "json")


def saved(size_in, size_out, mode, **how):
    torch.export.save(
        export(lambda x: F.interpolate(x, size_out, mode=mode, **how), torch.zeros(1, 3, *size_in)), "model.pt2"
    )
    return "model.pt2"


def test_float64_weights_move_pixels_and_float32_weights_do_not(cli):
    path = saved((288, 512), (234, 416), "bilinear", antialias=True)
    (resize,) = cli("drift", path, *JSON).model["resizes"]
    wide, kernel = (resize["against"][f"tensorrt-float{bits}-weights"] for bits in (64, 32))
    assert list(resize["against"])[2:] == ["pillow", "jax", "tensorflow", "opencv"]
    assert (resize["taps"], resize["edges"], resize["cubic_coefficient"]) == ([3, 3], "cut", None)
    assert (wide["max"], wide["uint8_flips"]) == (pytest.approx(5.9e-3, rel=0.15), pytest.approx(0.0019, rel=0.15))
    assert kernel["max"] < 1e-4
    assert kernel["uint8_flips"] < 1e-4
    assert cli("drift", path, "--max-uint8-flips", 0.001).code == 1
    assert cli("drift", path, "--max-uint8-flips", 0.001, "--policy", "default", "--min-block-size", 1).code == 0


@pytest.mark.parametrize(("policy", "noted"), [("all", True), ("stock,all", False)])
def test_a_pass_that_rests_on_float32_weights_says_so(policy, noted, pt2, cli):
    run = cli("drift", pt2("six_taps"), "--max-uint8-flips", 1, "--policy", policy, "--min-block-size", 1)
    assert (run.code, "emulated float32 weights" in run.words) == (0, noted)


def test_causes_and_matching_calls(pt2, cli):
    against = cli("drift", pt2("plain_bicubic"), *JSON).model["resizes"][0]["against"]
    assert (against["opencv"]["causes"], against["opencv"]["match"]) == ([], [])
    assert against["opencv"]["max"] < 1e-3 < 1 < against["pillow"]["interior"]["max"]
    assert against["pillow"]["causes"] == ["coefficient", "edges"]
    assert against["pillow"]["match"] == ['in the model: F.interpolate(x, (32, 40), mode="bicubic", antialias=True)']


def test_the_users_pictures(pt2, cli):
    Image.new("RGB", (50, 30), (9, 99, 199)).save("flat.png")
    np.save("flat.npy", np.full((16, 20, 3), 7, np.uint8))
    run = cli("drift", pt2("plain_bicubic"), "--image", "flat.png", "--image", "flat.npy", *JSON)
    assert all(
        each["max"] < 1e-3 for each in run.model["resizes"][0]["against"].values()
    )  # all agree on a flat picture
    assert cli("drift", pt2("plain_bicubic"), "--image", pt2("whole")).code == 2


def test_the_effect_on_the_models_outputs(pt2, cli, tmp_path):
    run = cli("drift", labelled_cuda(pt2("thumbnailer"), tmp_path / "cuda.pt2"), "--model-outputs", *JSON)
    errors = {name: each["model_outputs"]["max_error"] for name, each in run.model["resizes"][0]["against"].items()}
    assert errors["tensorrt-float32-weights"] < 5e-3 < errors["opencv"]


def test_the_report_calls_it_a_simulation_and_draws_heat_maps(pt2, cli):
    assert "CPU simulation of the weights" in cli("drift", pt2("bicubic")).words
    assert cli("drift", pt2("bicubic"), "--format", "html").out.count("<svg") == 6
    assert "no bilinear or bicubic resize" in cli("drift", pt2("whole")).words


def test_a_resize_whose_size_depends_on_the_data_is_skipped_with_a_note(cli):
    def body(x, size):
        side = size.item()
        torch._check(side > 1)
        return F.interpolate(x, (side, side), mode="bilinear")

    torch.export.save(export(body, torch.rand(1, 1, 4, 4), torch.tensor(6)), "model.pt2")
    model = cli("drift", "model.pt2", *JSON).model
    assert (model["resizes"], "depends on the data" in model["notes"][0]) == ([], True)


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
    assert (run.code, [each["code"] for each in run.model["onnx"]["mismatches"]]) == (int(bool(wrong)), wrong)
    against = run.model["resizes"][0]["against"]["onnx"]
    if wrong:
        assert (against["mean"], against["max"]) == (pytest.approx(mean, rel=0.15), pytest.approx(largest, rel=0.35))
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
    assert [each["code"] for each in run.model["onnx"]["mismatches"]] == wrong
    image = torch.rand(1, 3, 40, 40)
    np.testing.assert_allclose(
        in_onnx_runtime(onnx.load("good.onnx"), image.numpy()),
        F.interpolate(image, (16, 16), mode="bilinear", **how),
        atol=1e-5,
    )


def test_nodes_that_cannot_be_paired_are_named(cli):
    onnx.save(onnx_model((40, 40), (16, 16), (8, 8), mode="linear"), "model.onnx")
    run = cli("drift", saved((40, 40), (16, 16), "bilinear"), "--onnx", "model.onnx", *JSON)
    assert (run.code, run.model["onnx"]["unpaired"]) == (1, ["resize1 in model.onnx"])
    assert "onnx" in run.model["resizes"][0]["against"]


def test_onnx_trouble_is_named(pt2, cli, monkeypatch):
    assert "as ONNX" in cli("drift", pt2("bicubic"), "--onnx", pt2("whole")).err
    assert cli("drift", pt2("bicubic"), "--onnx", "a.onnx", "--write-onnx", "a.onnx").code == 2
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "splitcheck.drift.onnx_check", raising=False)
    run = cli("drift", pt2("bicubic"), "--onnx", "a.onnx")
    assert (run.code, "splitcheck[onnx]" in run.err) == (3, True)
