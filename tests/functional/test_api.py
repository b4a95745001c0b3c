"""The Python API, and that it is the command line by another door."""

import json
import os
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from torch.export import Dim

import splitcheck
from splitcheck.core.jobs import Job
from splitcheck.errors import SplitcheckError, UsageError
from splitcheck.render.formats import renderer
from splitcheck.report import Counts
from splitcheck.runner.request import make_requests
from splitcheck.stages import pipeline
from tests.support.models import MODELS, Keywords, Thumbnailer, pixels


@pytest.mark.slow
def test_flags_yaml_and_python_give_the_same_report(pt2, cli):
    shutil.copy(pt2("thumbnailer"), "model.pt2")
    gate = {"max_engines": 2, "deny_ops": ["aten.to"], "waivers": [{"reason": "uint8-select", "note": "known"}]}
    asked = {"policies": ["stock", "all"], "settings": {"min_block_size": 1, "truncate_double": True}, "gate": gate}
    Path("audits.yaml").write_text(json.dumps({"models": [{"path": "model.pt2", **asked}]}))
    flags = (
        "--policy stock,all --set truncate_double=true --min-block-size 1 --max-engines 2 --deny-op aten.to "
        "--waive uint8-select=known"
    )
    by_flags = cli("model.pt2", *flags.split(), "--format", "json")
    by_yaml = cli("batch", "audits.yaml", "--format", "json")
    report = splitcheck.audit("model.pt2", **asked)
    assert by_flags.json == by_yaml.json == json.loads(renderer("json")(report))
    assert by_flags.code == by_yaml.code == report.exit_code == 1
    assert f"{report}" == cli("batch", "audits.yaml").out
    assert by_flags.model["toolchain"] == by_flags.json["toolchain"]


def test_a_setting_that_makes_compile_raise_fails_with_no_gate(pt2):
    report = splitcheck.audit(pt2("thumbnailer"), settings={"require_full_compilation": True})
    with pytest.raises(AssertionError, match=r"Gate: FAILED\n  compile\b"):
        report.raise_for_gate()


@pytest.mark.slow
def test_a_module_is_exported_and_the_gate_covers_stock():
    net = Thumbnailer().eval()
    clip = pixels(2, 2, 3, 24, 32)
    how = {"args": (clip,), "dynamic_shapes": ({1: Dim("batch", max=8)},), "gate": {"max_torch_segments": 0}}
    report = splitcheck.audit(net, **how)
    assert len(report.models[0].results) == 4
    assert report.models[0].gate.policies == ("stock",)
    assert report.exit_code == 1
    assert isinstance(report.models[0].results[0].fallbacks[0].outputs[0].shape[0], str)
    splitcheck.audit(net, "default", **how).raise_for_gate()


@pytest.mark.slow
def test_a_baseline_from_python(cli):
    gate = {"baseline": Path("baseline.json")}
    splitcheck.audit(MODELS["whole"](), gate=gate, update_baseline=True).raise_for_gate()
    splitcheck.audit(MODELS["whole"](), gate=gate).raise_for_gate()
    assert splitcheck.audit(MODELS["many_cuts"](), gate=gate).exit_code == 1


def test_a_notebook_gets_the_html_report_in_a_frame(audited):
    framed = audited("thumbnailer")._repr_html_()
    assert framed.startswith("<iframe sandbox srcdoc=")
    assert "uint8-cast" in framed
    assert "<style" not in framed


def test_build():
    (result,) = splitcheck.build(MODELS["thumbnailer"](), "default", compute_capability="8.6").models[0].results
    assert [(build.ok, "8.6" in build.builder) for build in result.builds] == [(True, True)]
    integers = torch.nn.Linear(4, 4, bias=False).requires_grad_(False)
    integers.weight.data = torch.ones(4, 4, dtype=torch.int32)
    assert splitcheck.build(integers, args=(torch.ones(1, 4, dtype=torch.int32),), min_block_size=1).exit_code == 1
    assert callable(splitcheck.build)


@pytest.mark.slow
def test_fix_in_memory_leaves_the_original_and_writes_nothing(cli):
    program = MODELS["thumbnailer"]()
    clip = pixels(2, 1, 3, 24, 32)
    before = str(program.graph)
    fixed = splitcheck.fix(program)
    assert fixed.report.models[0].fix.after == Counts(1, 0)
    assert str(program.graph) == before
    assert list(Path().iterdir()) == []
    splitcheck.audit(fixed.program, gate={"max_torch_segments": 0}).raise_for_gate()
    torch.testing.assert_close(fixed.program.module()(clip), program.module()(clip), atol=0.01, rtol=0)


def test_fix_a_file(pt2, tmp_path):
    fixed = splitcheck.fix(pt2("six_taps"), output=tmp_path / "fixed.pt2", min_block_size=1)
    assert str(fixed.program.graph) == str(torch.export.load(tmp_path / "fixed.pt2").graph)
    with pytest.raises(UsageError, match="overwrite an input"):
        splitcheck.fix(pt2("six_taps"), output=pt2("six_taps"))


@pytest.mark.parametrize(
    ("model", "how", "error", "says"),
    [
        (lambda: 3, {}, UsageError, "not int"),
        (torch.nn.ReLU, {"args": torch.ones(2)}, UsageError, "as a tuple"),
        (Keywords, {"args": (1,)}, SplitcheckError, "export fails"),
        (MODELS["whole"], {"args": (torch.ones(4),)}, UsageError, "already exported"),
        (MODELS["whole"], {"gate": {"max_engine": 1}}, UsageError, "mean 'max_engines'"),
        (MODELS["whole"], {"gate": {"deny_ops": "torch.sin"}}, UsageError, "mean 'aten.sin'"),
    ],
)
def test_wrong_arguments(model, how, error, says):
    with pytest.raises(error, match=says):
        splitcheck.audit(model(), **how)


def test_a_job_is_plain_data_that_ignores_how_it_is_run():
    job = make_requests("model.pt2", {"ranges": {"x:0": "1,2,3"}, "gate": {"max_engines": 1}})[0].job
    assert Job.model_validate_json(job.model_dump_json()) == pickle.loads(pickle.dumps(job)) == job
    assert job == make_requests("model.pt2", {"ranges": {"x:0": [1, 2, 3]}, "gate": {"max_engines": 5}})[0].job


def test_a_process_does_not_answer_for_a_toolchain_that_it_has_not_loaded(pt2):
    (request,) = make_requests(str(pt2("whole")), {"targets": "rtx"})
    assert "already imported" in pipeline.run(request.job, request.attempt).error


def test_a_file_name_that_is_not_unicode(pt2, cli):
    assert cli(shutil.copy(pt2("whole"), os.fsdecode(b"cam\xe9ra.pt2")), "--max-engines", 1).code == 0


def test_fix_takes_one_toolchain():
    with pytest.raises(splitcheck.UsageError, match="name one release and one target, and not 2"):
        splitcheck.fix(torch.nn.ReLU(), args=(torch.rand(4),), target=["standard", "rtx"])
