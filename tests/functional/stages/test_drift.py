import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from splitcheck.toolchain.patches import resize_converter
from tests.support.archives import labelled_cuda
from tests.support.models import export, pixels

JSON = ("--format", "json")


def saved(size_in, size_out, mode, **how):
    torch.export.save(
        export(lambda x: F.interpolate(x, size_out, mode=mode, **how), torch.zeros(1, 3, *size_in)), "model.pt2"
    )
    return "model.pt2"


@pytest.mark.slow
def test_rows_are_held_against_the_simulated_cuda_kernel(cli):
    path = saved((288, 512), (234, 416), "bilinear", antialias=True)
    (resize,) = cli("drift", path, *JSON).model["resizes"]
    against = resize["against"]
    assert list(against)[2:] == ["pillow", "jax", "tensorflow", "opencv", "pytorch-cpu"]
    assert resize["taps"] == [3, 3]
    assert resize["edges"] == "cut"
    assert resize["cubic_coefficient"] is None
    assert resize["reference"] == "simulated-cuda"
    for name, largest, changed in [("tensorrt-float64-weights", 0.0035, 0.0021), ("pytorch-cpu", 0.0034, 0.0011)]:
        assert [against[name]["max"], against[name]["uint8_flips"]] == pytest.approx([largest, changed], rel=0.15)
    assert [name for name, each in against.items() if each["by_construction"]] == ["tensorrt-float32-weights"]
    assert cli("drift", path, "--max-uint8-flips", 0.001).code == 1
    run = cli("drift", path, "--max-uint8-flips", 0, "--policy", "default", "--min-block-size", 1)
    assert run.code == 0
    assert "CUDA kernel for float32, simulated" in run.words
    assert "tensorrt-float32-weights is zero by construction, and not measured" in run.words
    assert "order of summing changes is unchecked" in run.words
    assert "0.00%" not in run.out


@pytest.mark.slow
def test_a_uint8_resize_shows_what_calling_float_costs(cli):
    def body(x):
        return F.interpolate(x, (168, 224), mode="bilinear", antialias=True).float() / 255

    torch.export.save(export(body, pixels(1, 3, 240, 320)), "model.pt2")
    run = cli("drift", "model.pt2", "--policy", "default", "--min-block-size", 1, "--max-uint8-flips", 0.1, *JSON)
    integer = run.model["resizes"][0]["against"]["pytorch-cpu-uint8"]
    assert run.code == 1
    assert integer["max"] == 1
    assert integer["uint8_flips"] == pytest.approx(0.19, abs=0.005)
    assert "Calling .float() before it" in cli("drift", "model.pt2").words


def test_the_outputs_of_chained_resizes(pt2, cli):
    resizes = cli("drift", pt2("resized_twice"), "--model-outputs", *JSON).model["resizes"]
    errors = [
        {name: row["model_outputs"]["max_error"] for name, row in resize["against"].items()} for resize in resizes
    ]
    assert len(errors) == 2
    assert max(error["pytorch-cpu"] for error in errors) < 1e-3
    assert min(error["opencv"] for error in errors) > 1


@pytest.mark.parametrize(("policy", "noted"), [("all", True), ("stock,all", False)])
def test_a_pass_that_rests_on_float32_weights_says_so(policy, noted, pt2, cli):
    run = cli("drift", pt2("six_taps"), "--max-uint8-flips", 1, "--policy", policy, "--min-block-size", 1)
    assert run.code == 0
    assert ("emulated float32 weights" in run.words) == noted


def test_causes_and_matching_calls(pt2, cli):
    against = cli("drift", pt2("plain_bicubic"), *JSON).model["resizes"][0]["against"]
    assert against["opencv"]["causes"] == []
    assert against["opencv"]["match"] == []
    assert against["opencv"]["max"] < 1e-3 < 1 < against["pillow"]["interior"]["max"]
    assert against["pillow"]["causes"] == ["coefficient", "edges"]
    assert against["pillow"]["match"] == ['in the model: F.interpolate(x, (32, 40), mode="bicubic", antialias=True)']


@pytest.mark.slow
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


@pytest.mark.slow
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
    assert model["resizes"] == []
    assert "depends on the data" in model["notes"][0]


def test_the_tensorrt_rows_come_from_the_emitted_layers(pt2, cli, monkeypatch):
    taps = resize_converter.cuda_taps
    monkeypatch.setattr(resize_converter, "cuda_taps", lambda axis, mode: taps(axis, "bicubic"))
    row = cli("drift", pt2("scaled"), *JSON).model["resizes"][0]["against"]["tensorrt-float32-weights"]
    assert row["by_construction"] is False
    assert row["max"] > 1
