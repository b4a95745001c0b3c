"""No pass for what was not checked, no blame for our own faults, and no change to what a model computes."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from torch.export import Dim

import splitcheck
from splitcheck.render.formats import SUFFIXES
from splitcheck.report import Counts
from splitcheck.toolchain.engine import Engine
from splitcheck.toolchain.install import machine
from tests.support.models import export, pixels

ONE = ("--policy", "stock", "--min-block-size", 1)


def variance(body=lambda x: x.var(1)):
    return export(body, torch.randn(2, 12), dynamic=({1: Dim("length", min=2, max=64)},))


@pytest.mark.parametrize("name", sorted(SUFFIXES.keys() - {"json"}))
def test_a_pass_says_how_far_the_gate_looked(name, pt2, cli, monkeypatch):
    monkeypatch.setattr(machine, "bindings", lambda name: None)
    run = cli(pt2("whole"), *ONE, "--max-engines", 1, "--format", name)
    said = run.words.replace("\\", "")
    assert run.code == 0
    assert "Checked: partition. Not checked: conversion (tensorrt-rtx is not" in said
    assert "values, build, shipping (not asked for)" in said


@pytest.mark.slow
def test_require_conversion(pt2, cli, monkeypatch):
    run = cli(pt2("whole"), *ONE, "--require-conversion", "--format", "json")
    assert run.code == 0
    assert run.model["gate"]["checked"] == ["partition", "conversion"]
    plugin = export(lambda x, at: x.index_put((at,), x[:2], accumulate=True) + 1, torch.rand(4), torch.tensor([1, 1]))
    torch.export.save(plugin, "plugin.pt2")
    assert [cli("plugin.pt2", *ONE, *gate).code for gate in (["--max-engines", 1], ["--require-conversion"])] == [0, 1]
    monkeypatch.setattr(machine, "bindings", lambda name: None)
    assert cli(pt2("whole"), *ONE, "--require-conversion").code == 1


@pytest.mark.slow
def test_a_dimension_that_lowering_fixes_fails_and_fix_cures_it(cli):
    torch.export.save(variance(lambda x: (x + 1).std(1) * x.var(dim=(0, 1), correction=0)), "model.pt2")
    run = cli("model.pt2", *ONE, "--max-engines", 1, "--format", "json")
    (violation,) = run.model["gate"]["violations"]
    assert run.code == 1
    assert violation["rule"] == "dimension"
    assert bool(violation["source"])
    assert violation["message"].startswith("aten.std.dim: lowering fixes inputs_0:1 at 12")
    assert cli("verify", "model.pt2", *ONE).code == 1
    assert cli("fix", "model.pt2", "--output", "fixed.pt2", "--min-block-size", 1).code == 0
    assert cli("verify", "fixed.pt2", *ONE, "--max-torch-segments", 0).code == 0
    x = torch.randn(2, 64)
    torch.testing.assert_close(torch.export.load("fixed.pt2").module()(x), (x + 1).std(1) * x.var(correction=0))


def saved(program):
    torch.export.save(program, file := io.BytesIO())
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist() if "models/" in name or "weights/" in name}


class Counting(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(2, 2)
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        self.calls += 1
        return self.linear(x.var(1)).exp2() + self.calls


@pytest.mark.slow
@pytest.mark.parametrize("function", ["audit", "build", "verify", "fix", "diff"])
def test_the_callers_program_is_left_as_it_was(function):
    program = torch.export.export(Counting(), (torch.randn(2, 12),), dynamic_shapes=({1: Dim("length", max=64)},))
    before = saved(program)
    settings = {"enable_autocast": True, "autocast_low_precision_type": torch.float16, "min_block_size": 1}
    getattr(splitcheck, function)(*[program] * (2 if function == "diff" else 1), settings=settings)
    assert saved(program) == before


def large(*shape):
    return torch.randint(100, shape) + 1_700_000_000


FRAME = ({1: Dim("height", min=2, max=2160), 2: Dim("width", min=2, max=3840)},)
AT = torch.tensor([0, 0, 2])


@pytest.mark.parametrize(
    ("body", "sample", "dynamic", "hard", "is_rewritten"),
    [
        (lambda x: x.median(1)[0] + 1, torch.randint(9, (4, 9)), None, large(4, 9), True),
        (lambda x: x.cummax(1)[0] + 1, torch.randint(9, (4, 9)), None, large(4, 9), True),
        (lambda x: x.index_reduce(0, AT, x.flip(0), "amax") + 1, torch.randint(9, (3, 2)), None, large(3, 2), True),
        (lambda x: x.index_reduce(0, AT, x.flip(0), "mean") + 1, torch.randint(9, (3, 2)), None, large(3, 2), False),
        (lambda x: x.sum((1, 2)), pixels(1, 8, 8), FRAME, pixels(1, 1080, 1920) | 129, True),
        (lambda x: x.flatten().cumsum(0)[-1:], pixels(1, 8, 8), FRAME, pixels(1, 400, 400) | 129, False),
        (
            lambda x: x.logcumsumexp(1).view(2, -1),
            torch.rand(2, 3, 4, 4),
            None,
            torch.rand(2, 3, 4, 4).to(memory_format=torch.channels_last),
            True,
        ),
    ],
)
def test_a_fixed_model_is_right_on_inputs_unlike_its_sample(body, sample, dynamic, hard, is_rewritten):
    """Some of these have no exact rewrite, and must then be left."""
    fixed = splitcheck.fix(export(body, sample, dynamic=dynamic), min_block_size=1)
    assert any(rewrite.applied for rewrite in fixed.report.models[0].fix.rewrites) == is_rewritten
    torch.testing.assert_close(fixed.program.module()(hard), body(hard))


def test_hard_inputs_catch_a_formula_that_is_wrong_only_on_large_integers(monkeypatch):
    from splitcheck.stages.fix.formulas import FORMULAS

    right = FORMULAS[torch.ops.aten.cummax.default]
    monkeypatch.setitem(FORMULAS, torch.ops.aten.cummax.default, lambda x, dim: right(x.int(), dim))
    program = export(lambda x: x.cummax(0)[0] + 1, torch.ones(9, 4, dtype=torch.int64))
    (rewrite,) = splitcheck.fix(program, min_block_size=1).report.models[0].fix.rewrites
    assert rewrite.applied is False
    assert "not the same" in rewrite.detail


def test_a_rewrite_lists_its_checks(monkeypatch):
    program = export(lambda x: x.exp2() + 1, torch.rand(4))
    (rewrite,) = splitcheck.fix(program, min_block_size=1).report.models[0].fix.rewrites
    assert rewrite.checked == ("hard inputs", "the whole model", "conversion", "engine values")
    assert rewrite.unchecked == {}
    monkeypatch.setattr(machine, "bindings", lambda name: None)
    report = splitcheck.fix(program, min_block_size=1).report
    assert report.models[0].fix.after == Counts(1, 0)
    assert list(report.models[0].fix.rewrites[0].unchecked) == ["conversion", "engine values"]
    assert "Conversion was not checked: tensorrt-rtx is not installed" in " ".join(str(report).split())


@pytest.mark.slow
def test_fix_replaces_its_own_output_and_no_other_program(pt2, cli):
    for name, model in (("a.pt2", "whole"), ("b.pt2", "six_taps")):
        shutil.copy(pt2(model), name)
    run = cli("fix", "--output", "a.pt2", "b.pt2")
    assert run.code == 2
    assert Path("a.pt2").read_bytes() == pt2("whole").read_bytes()
    assert [cli("fix", model, "--output", "out.pt2").code for model in ("a.pt2", "b.pt2")] == [0, 0]
    with zipfile.ZipFile("out.pt2") as marked, zipfile.ZipFile("same_weights.pt2", "w") as unmarked:
        for name in filter(lambda name: "extra/" not in name, marked.namelist()):
            unmarked.writestr(name, marked.read(name))
    assert cli("fix", "b.pt2", "--output", "same_weights.pt2").code == 2


CONVERTER = """import os, signal, torch
from torch_tensorrt.dynamo.conversion import dynamo_tensorrt_converter
@dynamo_tensorrt_converter(torch.ops.aten.lgamma.default)
def convert(*_):
    {}
"""


@pytest.mark.parametrize(
    ("action", "code"),
    [
        ("raise MemoryError", 3),
        ("torch.empty(2**50)", 3),
        ("os.kill(os.getpid(), signal.SIGKILL)", 3),
        ("raise ValueError('no')", 1),
    ],
)
def test_a_shortage_is_no_answer(action, code, cli):
    torch.export.save(export(lambda x: x.lgamma() + 1, torch.rand(4)), "model.pt2")
    Path("converter.py").write_text(CONVERTER.format(action))
    run = cli("model.pt2", *ONE, "--max-engines", 1, "--import", "converter.py")
    assert run.code == code
    assert ("compile() raises" in run.words) == (code == 1)


@pytest.mark.parametrize("command", ["audit", "build"])
def test_a_bug_of_ours_is_not_the_models_and_is_not_cached(command, pt2, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("SPLITCHECK_NO_CACHE", "0")
    monkeypatch.setattr("splitcheck.runner.cache.cache_folder", lambda: tmp_path)
    monkeypatch.setattr(Engine, "fingerprint", lambda self: {}["ours"])
    run = cli(command, pt2("whole"), *ONE, "--max-engines", 1)
    assert run.code == 3
    assert "splitcheck failed: KeyError" in run.err
    assert list(tmp_path.glob("results/*")) == []


def test_diff_sees_a_worse_verdict_a_failed_build_and_a_lone_shard(cli):
    for name, size in (("old", 6), ("new", 8)):
        program = export(lambda x: torch.nn.functional.adaptive_avg_pool2d(x, 3), torch.rand(1, 1, size, size))
        torch.export.save(program, f"{name}.pt2")
    report = cli("old.pt2", *ONE, "--require-verify", "--require-build", "--format", "json").json
    Path("old.json").write_text(json.dumps(report))
    run = cli("diff", "old.json", "new.pt2", *ONE)
    assert run.code == 1
    assert "aten._adaptive_avg_pool2d.default differs" in run.words

    def against(**changes):
        changed = json.loads(json.dumps(report)) | {"shard": changes.pop("shard", None)}
        changed["models"][0]["results"][0] |= changes
        Path("new.json").write_text(json.dumps(changed))
        return cli("diff", "old.json", "new.json").code

    assert against() == 0
    assert against(verification={"verdict": "unchecked"}) == against(builds=[{"ok": False}]) == 1
    assert against(shard={"index": 1, "count": 2, "fleet": ""}) == 3
