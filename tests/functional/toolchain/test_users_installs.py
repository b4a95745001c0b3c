"""Beside a real install of TensorRT. `.ci/make_installs.py FOLDER` makes one; set SPLITCHECK_TEST_INSTALLS to it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

INSTALLS = os.environ.get("SPLITCHECK_TEST_INSTALLS")
EXAMPLE = ROOT / "examples/camera_encoder.pt2"
pytestmark = pytest.mark.skipif(not INSTALLS, reason="SPLITCHECK_TEST_INSTALLS is not set")


def python(install, folder, *arguments):
    """On one thread, as the tests' own process is: the last bits of a sum depend on that."""
    environment = os.environ | {"PYTHONPATH": str(Path(INSTALLS, install)), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)


def script(install, folder, code):
    """The last line that a user's script prints, as JSON. The script has no guard for `__main__`."""
    (folder / "script.py").write_text(code)
    done = python(install, folder, "script.py", EXAMPLE)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize(
    "command",
    [
        "model.pt2",
        "model.pt2 --policy default",
        "fix model.pt2 --output fixed.pt2",
        "verify model.pt2",
        "model.pt2 --release 2.12 --release 2.15 --target standard,rtx",
    ],
)
def test_the_readmes_commands_give_what_they_give_elsewhere(command, cli, tmp_path):
    shutil.copy(EXAMPLE, "model.pt2")
    arguments = [*command.split(), "--format", "json"]
    beside = python("standard", tmp_path, "-m", "splitcheck", *arguments)
    elsewhere = cli(*arguments)
    found = json.loads(beside.stdout)["models"]
    assert beside.returncode == 0
    assert elsewhere.code == 0
    assert found[-1]["toolchain"]["origin"] == "installed"
    assert all(model["results"][0]["conversion"]["checked_by"] for model in found)
    assert [model | {"toolchain": None} for model in found] == [
        model | {"toolchain": None} for model in elsewhere.json["models"]
    ]


def test_build_and_doctor(tmp_path):
    assert python("standard", tmp_path, "-m", "splitcheck", "build", EXAMPLE, "--policy", "default").returncode == 0
    doctor = python("standard", tmp_path, "-m", "splitcheck", "doctor")
    assert doctor.returncode == 0
    assert "yes, with TensorRT-RTX" in doctor.stdout
    assert "11.4" in doctor.stdout


def test_another_release_or_target_on_a_gpu_host_leaves_standard_tensorrt_alone(tmp_path):
    code = """import json, sys, splitcheck
from splitcheck.toolchain.install import machine
machine.has_gpu = lambda: True
reports = [splitcheck.audit(sys.argv[1], "stock", **who) for who in ({"releases": "2.14"}, {"targets": "rtx"})]
print(json.dumps([report.models[0].results[0].conversion.checked_by[:12] for report in reports]))"""
    assert script("standard", tmp_path, code) == ["TensorRT-RTX"] * 2


def test_the_api_leaves_a_later_import_alone(tmp_path):
    code = """import json, sys, splitcheck
converts = splitcheck.audit(sys.argv[1], "stock").models[0].results[0].converts
import torch_tensorrt, tensorrt
print(json.dumps([converts, tensorrt.Builder.__module__]))"""
    assert script("standard", tmp_path, code) == [True, "tensorrt_bindings.tensorrt"]


CALLER = """import json, sys, threading, torch, torch_tensorrt, tensorrt as trt, splitcheck
from torch_tensorrt.dynamo.conversion import dynamo_tensorrt_converter

@torch.library.custom_op("mine::negate", mutates_args=())
def negate(x: torch.Tensor) -> torch.Tensor:
    return -x

negate.register_fake(torch.empty_like)
LOCK = threading.Lock()  # cannot be pickled

@dynamo_tensorrt_converter(torch.ops.mine.negate.default)
def convert(ctx, target, args, kwargs, name) -> trt.ITensor:
    return ctx.net.add_unary(args[0], trt.UnaryOperation.NEG).get_output(0)

@dynamo_tensorrt_converter(torch.ops.aten.lgamma.default)
def stays_behind(ctx, target, args, kwargs, name):
    with LOCK:
        return args[0]

class Net(torch.nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.middle = middle

    def forward(self, x):
        return self.middle(x + 1).relu()

def held():
    return {name: id(module) for name, module in sys.modules.items() if "tensorrt" in name}

before, how = held(), {"args": (torch.rand(4),), "min_block_size": 1, "gate": {"max_engines": 9}}
carried = splitcheck.verify(Net(negate), "stock", **how)
left = splitcheck.audit(Net(torch.lgamma), "stock", **how)
(result,) = carried.models[0].results
print(json.dumps([
    carried.exit_code, result.engines, result.torch_segments, result.verification.verdict,
    left.exit_code, left.models[0].unreliable, held() == before,
]))"""


def test_the_api_after_importing_torch_tensorrt(tmp_path):
    *carried, code, why, modules_kept = script("standard", tmp_path, CALLER)
    assert carried == [0, 1, 0, "agrees"]
    assert code == 1
    assert modules_kept is True
    assert "your converter for aten.lgamma.default did not reach" in why


def test_an_older_rtx_install_answers_with_its_own_bindings(pt2, tmp_path):
    flags = ["--policy", "stock,default", "--min-block-size", 1, "--require-verify", "--format", "json"]
    own, newest = json.loads(python("rtx", tmp_path, "-m", "splitcheck", pt2("whole"), *flags).stdout)["models"]
    assert own["toolchain"]["target"] == "rtx"
    assert own["gate"]["passed"] is True
    assert newest["gate"]["passed"] is False
    assert own["results"][0]["conversion"]["checked_by"].startswith("TensorRT-RTX 1.5")
    assert "needs tensorrt-rtx 1.7" in newest["results"][0]["conversion"]["why_not"]
    assert "[gpu]" not in python("rtx", tmp_path, "-m", "splitcheck", "doctor").stdout
