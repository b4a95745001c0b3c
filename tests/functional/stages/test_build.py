"""Real engines, built by TensorRT-RTX on the CPU."""

import pytest
import torch

from splitcheck.toolchain.install import machine
from splitcheck.toolchain.networks.builder import Builder
from tests.support.archives import labelled_cuda
from tests.support.models import export

pytestmark = pytest.mark.skipif(
    not machine.bindings("tensorrt_rtx") or machine.has_gpu(), reason="TensorRT-RTX is not the builder here"
)
JSON = ("--min-block-size", 1, "--format", "json")
SABOTAGE = """
import os, signal, torch
from torch_tensorrt.dynamo.conversion import ConverterPriority, dynamo_tensorrt_converter

@dynamo_tensorrt_converter(torch.ops.aten.round.default, priority=ConverterPriority.HIGH)
def convert(ctx, target, args, kwargs, name):
    {}
"""


@pytest.mark.parametrize(
    "name", ["thumbnailer", "seven_taps", "dynamic_batch", "cast_in_branch", "uint8_out", "attention_float16", "cache"]
)
def test_as_many_engines_build_as_were_predicted(name, pt2, cli, tmp_path):
    run = cli("build", labelled_cuda(pt2(name), tmp_path / "cuda.pt2"), *JSON)
    assert run.code == 0
    for result in run.model["results"]:
        assert [(build["ok"], build["bytes"] > 0, build["error"]) for build in result["builds"]] == [
            (True, True, None)
        ] * result["engines"]
    assert "evidence, not proof" in run.model["notes"][-1]


def test_an_identical_engine_is_built_once(pt2, cli):
    stock, off, default, all_ = (
        [build["reused"] for build in result["builds"]]
        for result in cli("build", pt2("thumbnailer"), *JSON).model["results"]
    )
    assert stock == [False] * 3
    assert off == [True] * 3
    assert default == [False]
    assert all_ == [True]
    repeated = cli("build", pt2("many_cuts"), "--policy", "stock", *JSON).model["results"][0]["builds"]
    assert [each["reused"] for each in repeated] == [False] + [True] * 19 + [False]


def test_a_node_that_only_rtx_refuses(pt2, cli):
    run = cli("build", pt2("nonzero"), "--policy", "stock", *JSON)
    (build,) = run.model["results"][0]["builds"]
    assert run.code == 1
    assert build["ok"] is False
    assert build["rtx_only"] is True
    assert build["node"] == "nonzero"


def test_the_compute_capability_is_the_users_choice(cli):
    torch.export.save(export(lambda x: x @ x, torch.rand(4, 4)), "product.pt2")
    assert "capability 12.0" in cli("build", "product.pt2", "--compute-capability", "sm_120", *JSON).model["notes"][0]
    assert cli("build", "product.pt2", "--compute-capability", "7.5", *JSON).model["results"][0]["builds"][0][
        "rtx_only"
    ]
    assert cli("build", "product.pt2", "--compute-capability", "6.1").code == 2


@pytest.mark.parametrize(
    ("statement", "says", "node"),
    [
        ("raise ValueError('cannot do it')", "cannot do it", "round_1"),
        ("os.kill(os.getpid(), signal.SIGABRT)", "crashed its process (SIGABRT)", None),
    ],
)
def test_a_failure_costs_one_engine(statement, says, node, pt2, cli, tmp_path):
    (tmp_path / "sabotage.py").write_text(SABOTAGE.format(statement))
    run = cli(
        pt2("thumbnailer"), "--require-build", "--policy", "stock", "--advice", "none", "--import", "sabotage.py", *JSON
    )
    first, second, third = run.model["results"][0]["builds"]
    assert run.code == 1
    assert first["ok"] is True
    assert second["ok"] is False
    assert third["ok"] is True
    assert second["node"] == node
    assert says in second["error"]
    assert "engine 2 does not build" in run.err
    assert node is None or "small.round()" in second["source"]["text"]


def test_a_failed_build_fails_the_run_under_any_policy_that_was_built(pt2, cli, tmp_path):
    statement = "assert 'select' not in str(ctx.current_node.graph); return args[0]"  # only where it is fused whole
    (tmp_path / "sabotage.py").write_text(SABOTAGE.format(statement))
    command = (pt2("thumbnailer"), "--require-build", "--import", "sabotage.py", "--advice", "none", *JSON)
    run = cli(*command)
    assert run.code == 1
    assert {violation["policy"] for violation in run.model["gate"]["violations"]} == {"default", "all"}
    assert cli(*command, "--policy", "stock").code == 0


def test_tensorrts_own_message_is_passed_on(cli):
    torch.export.save(export(lambda x: x @ x, torch.ones(4, 4, dtype=torch.int32)), "integers.pt2")
    (build,) = cli("build", "integers.pt2", "--policy", "stock", *JSON).model["results"][0]["builds"]
    assert build["node"] == "matmul"
    assert "has type Int32" in build["error"]
    assert "driver" not in build["error"]


def test_a_type_that_tensorrt_lacks_fails_the_build_and_the_gate(cli):
    torch.export.save(export(lambda x: x + x, torch.ones(4, dtype=torch.int16)), "short.pt2")
    for run in (cli("build", "short.pt2", *JSON), cli("short.pt2", "--max-engines", 1, *JSON)):
        assert run.code == 1
        assert "int16" in run.err


def test_on_a_gpu_another_compute_capability_is_called_unchecked(monkeypatch):
    monkeypatch.setattr(machine, "missing_to_run_engines", lambda toolchain: None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    notes = {asked: " ".join(Builder(asked, {}).notes) for asked in (None, "9.0", "7.5")}
    assert [asked for asked, text in notes.items() if "7.5 is unchecked" in text] == ["7.5"]
    assert all("for compute capability 9.0" in text for text in notes.values())


@pytest.mark.slow
def test_builders_do_not_share_a_gpu(pt2, cli, monkeypatch, tmp_path):
    monkeypatch.setattr(machine, "has_driver", lambda: True)
    (tmp_path / "mark.py").write_text("import os\nopen(f'{os.getpid()}.worker', 'w').close()")
    assert cli("build", pt2("whole"), pt2("whole"), "--jobs", 2, "--import", "mark").code == 0
    assert len(list(tmp_path.glob("*.worker"))) == 1
