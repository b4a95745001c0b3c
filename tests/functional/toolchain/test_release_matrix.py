"""Other releases and targets. This process holds 2.15.0, so the command line runs in another."""

import copy
import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from torch import nn

from splitcheck.core.releases import LAST_PATCH
from splitcheck.report import Toolchain
from tests.support import ROOT
from tests.support.archives import labelled_cuda
from tests.support.models import export, module
from tests.support.settings import every_setting

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("releases")]


def run(*arguments, cwd=ROOT):
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)


def masked(x, at):
    return (x @ x)[x > 0.5].index_put((at,), x[0, :1], accumulate=True) * 2


@pytest.fixture(scope="module")
def every_release(pt2, tmp_path_factory):
    """The folder of one run of `--release all`, and its entries by model and toolchain."""
    folder = tmp_path_factory.mktemp("releases")
    dropouts = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 8), nn.Dropout())
    torch.export.save(module(dropouts, torch.rand(2, 8)), folder / "dropouts.pt2")
    torch.export.save(export(lambda x: (x * 2).sort()[0] + 1, torch.rand(2, 5000)), folder / "sort.pt2")
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 1)).eval()
    for name, program in {
        "bytes": export(lambda x: x[1:3].float() * 2, torch.ones(4, 4, dtype=torch.uint8)),
        "scaled": export(lambda x: x * 0.25, torch.tensor([1, 2])),
        "masked": export(masked, torch.ones(4, 4), torch.tensor([0])),
        "linear": module(nn.Sequential(nn.ReLU(), nn.Linear(8, 8), nn.Tanh()), torch.rand(2, 8)),
        "saved": export(torch.sin, torch.rand(2)),
        "weak": module(net, torch.rand(1, 3, 8, 8)),
        "half": module(copy.deepcopy(net).half(), torch.rand(1, 3, 8, 8).half()),
    }.items():
        torch.export.save(program, folder / f"{name}.pt2")
    with_settings = [
        {"path": str(shutil.copy(folder / "weak.pt2", folder / f"settings_{number}.pt2"))}
        | {"releases": release, "settings": settings, "build": True}
        for release in LAST_PATCH.values()
        for number, settings in enumerate(every_setting(release))
    ]
    labelled_cuda(pt2("rotary"), folder / "rotary.pt2")
    (folder / "audits.yaml").write_text(f"""
defaults: {{releases: all, policies: stock, settings: {{min_block_size: 1}}, gate: {{max_engines: 9}}}}
models:
  - {{path: '{pt2("thumbnailer")}', gate: {{baseline: baseline.json}}}}
  - '{pt2("rank_9")}'
  - sort.pt2
  - rotary.pt2
  - {{path: dropouts.pt2, settings: {{min_block_size: 5}}}}
  - {{path: '{pt2("cache")}', releases: [2.12, 2.13], verify: true}}
  - {{path: '{pt2("attention_float32")}', releases: [2.11, 2.14], gate: {{require_verify: true}}}}
  - {{path: bytes.pt2, releases: [2.9, 2.12, 2.15]}}
  - {{path: scaled.pt2, releases: [2.9, 2.12, 2.15], verify: true}}
  - {{path: half.pt2, releases: [2.9, 2.10, 2.11, 2.12], verify: true, build: true}}
  - {{path: weak.pt2, releases: 2.9, verify: true, settings: {{enabled_precisions: [torch.float16, float32]}}}}
  - {{path: saved.pt2, releases: 2.12, ship_as: saved}}
  - {{path: masked.pt2, releases: 2.15, targets: [standard, rtx]}}
  - {{path: masked.pt2, releases: 2.15, tensorrt_version: 10.3}}
  - {{path: linear.pt2, releases: 2.15, targets: [rtx, rtx-turing], build: true}}
  - {{path: '{pt2("six_taps")}', releases: 2.15, targets: [standard, rtx], policies: default}}
{"".join(f"  - {json.dumps(entry)}{chr(10)}" for entry in with_settings)}""")
    formats = ("--format", "json=r.json", "--format", "junit=r.xml", "--format", "terminal=r.txt")
    run("splitcheck", "batch", "audits.yaml", "--advice", "none", "--update-baseline", *formats, cwd=folder)
    models = json.loads((folder / "r.json").read_text())["models"]
    return folder, {(Path(model["path"]).stem, Toolchain(**model["toolchain"]).name): model for model in models}


def partition(model):
    if model["compile_raises"]:
        return "raises"
    (result,) = model["results"]
    return [result["engines"], Counter(fallback["op"] for fallback in result["fallbacks"])]


def test_each_release_partitions_as_its_own_compile_does_and_can_be_timed(every_release, pt2):
    folder, models = every_release
    files = pt2("thumbnailer"), pt2("rank_9"), folder / "sort.pt2"
    done = run("tests.support.own_compile", folder / "weak.pt2", *files)
    assert done.returncode == 0, done.stderr
    answers = json.loads(done.stdout.splitlines()[-1])
    assert len(answers) == 8
    assert max(answer["timing_error"] for answer in answers) < 1e-5
    own = {(Path(path).stem, x["release"]): found for x in answers for path, found in x["partitions"].items()}
    assert len(own) == 21
    assert own["sort", "2.13.0"] == "raises"
    assert own["sort", "2.14.0"][0] == 2
    assert {key: partition(models[key]) for key in own} == own


def test_idle_dropouts_count_up_to_2_13_and_a_cuda_file_needs_no_gpu(every_release):
    engines = {
        name: [every_release[1][name, each]["results"][0]["engines"] for each in LAST_PATCH.values()]
        for name in ("dropouts", "rotary")
    }
    assert engines == {"dropouts": [1, 1, 1, 1, 1, 0, 0], "rotary": [1] * 7}


def test_reason_codes_outlive_an_upgrade(every_release):
    for release in LAST_PATCH.values():
        fallbacks = every_release[1]["thumbnailer", release]["results"][0]["fallbacks"]
        codes = {reason["code"] for fallback in fallbacks for reason in fallback["reasons"]}
        assert codes - {"uint8-select"} == {"antialias-off", "uint8-cast"}


def test_what_did_not_run_or_is_unreliable_never_passes(every_release):
    models = every_release[1]
    weak = models["weak", "2.9.0"]
    assert weak["results"][0]["verification"]["verdict"] == "unchecked"
    assert weak["gate"]["passed"] is False
    assert weak["settings"]["enabled_precisions"] == ["float16", "float32"]
    assert [models["attention_float32", each]["gate"]["passed"] for each in ("2.11.0", "2.14.0")] == [False, True]
    assert "unreliable" in {
        violation["rule"] for violation in models["attention_float32", "2.11.0"]["gate"]["violations"]
    }
    lost = models["cache", "2.12.1"]["results"][0]["verification"]
    assert lost["message"] == "the write to the buffer steps is lost"
    assert lost["expected"] == ["1"]
    assert lost["actual"] == ["0"]


def test_no_setting_fails_a_sound_model_for_want_of_a_gpu(every_release):
    models = {key: model for key, model in every_release[1].items() if key[0].startswith("settings_")}
    assert len(models) == 3 * len(LAST_PATCH)
    assert [(key, model["error"], model["gate"]) for key, model in models.items() if not model["gate"]["passed"]] == []
    assert all(model["results"][0]["conversion"]["checked_by"] for model in models.values())


@pytest.mark.parametrize("release", ["2.9.0", "2.10.0", "2.11.0", "2.12.1"])
def test_older_releases_convert_build_and_agree(release, every_release):
    (result,) = every_release[1]["half", release]["results"]
    assert result["builds"][0]["ok"] is True
    assert result["verification"]["verdict"] == "agrees"


@pytest.mark.parametrize("release", ["2.9.0", "2.12.1"])
def test_an_older_releases_faults_are_found_and_an_upgrade_is_offered(release, every_release):
    (sliced,), (scaled,) = (every_release[1][name, release]["results"] for name in ("bytes", "scaled"))
    assert "UInt8" in sliced["compile_error"]
    assert scaled["verification"]["actual"] == ["0", "0"]
    assert scaled["verification"]["expected"] == ["0.25", "0.5"]
    for found in (sliced["conversion"], scaled["verification"]):
        assert found["ways_out"][0]["type_this"] == "pip install torch-tensorrt==2.15.0"
    text = " ".join((every_release[0] / "r.txt").read_text().split())
    assert f"{release} stock 1 0 converts, differs FAILED" in text
    assert "The model agrees after an upgrade to 2.15.0" in text


def test_the_table_the_baseline_and_junit_tell_releases_apart(every_release):
    folder = every_release[0]
    text = " ".join((folder / "r.txt").read_text().split())
    assert "From 2.14.0 to 2.15.0 A cut appears: uint8-select on aten.select.int at" in text
    assert "2.13.0 compile() raises ERROR 2.14.0 stock 2 1 converts passed" in text
    (entries,) = json.loads((folder / "baseline.json").read_text())["models"].values()
    assert set(entries) == {f"stock@{each}" for each in LAST_PATCH.values()}
    names = [each.get("name") for each in ElementTree.parse(folder / "r.xml").iter("testcase")]
    assert "sort.pt2 (2.14.0) [stock]" in names


def test_buffers_are_compared_on_an_old_release(every_release):
    (result,) = every_release[1]["cache", "2.13.0"]["results"]
    assert "buffer steps" in [output["name"] for output in result["verification"]["outputs"]]


def test_saving_is_unchecked_before_2_13(every_release):
    model = every_release[1]["saved", "2.12.1"]
    (route,) = model["results"][0]["shipping"]
    assert route["verdict"] == "unchecked"
    assert "C++ runtime" in route["message"]
    assert model["gate"]["passed"] is False


@pytest.mark.parametrize(
    ("name", "toolchain", "in_pytorch"),
    [
        ("masked", "2.15.0", []),
        ("masked", "2.15.0 rtx", ["aten.index.Tensor", "aten.index_put.default"]),
        ("masked", "2.15.0 TensorRT 10.3", ["aten.index_put.default"]),
        ("linear", "2.15.0 rtx", []),
        ("linear", "2.15.0 rtx-turing", ["aten.linear.default"]),
        ("six_taps", "2.15.0", []),
        ("six_taps", "2.15.0 rtx", ["aten._upsample_bilinear2d_aa.default"]),
    ],
)
def test_targets_and_jetson(name, toolchain, in_pytorch, every_release):
    assert sorted(partition(every_release[1][name, toolchain])[1]) == in_pytorch


def test_engines_are_built_for_turing(every_release):
    builds = every_release[1]["linear", "2.15.0 rtx-turing"]["results"][0]["builds"]
    assert [(build["ok"], build["builder"][-3:]) for build in builds] == [(True, "7.5")] * 2
