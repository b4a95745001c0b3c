"""Every audit runs the converters. The reference is a real build."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import splitcheck
from splitcheck.toolchain.install import machine
from splitcheck.toolchain.networks import complaints
from tests.support.archives import labelled_cuda
from tests.support.models import MODELS, export, module

pytestmark = pytest.mark.skipif(
    not machine.bindings("tensorrt_rtx") or machine.has_gpu(), reason="TensorRT-RTX does not define the networks here"
)
SIZES = ({0: Dim("batch", max=8), 2: Dim("height", min=8, max=64)},)
FAILING = {
    "aten.sqrt.default": (lambda: export(lambda x: (x * 2).sqrt() + 1, torch.tensor([1, 2, 8])), "has type Int64"),
    "aten.native_group_norm.default": (lambda: module(nn.GroupNorm(2, 4), torch.rand(3, 4)), "at least 3 dimensions"),
    "aten.where.self": (lambda: export(lambda x: x / torch.quantile(x, 0.98), torch.rand(3, 16)), "float64"),
    "aten.upsample_nearest2d.vec": (
        lambda: export(
            lambda x: F.interpolate(F.max_pool2d(x, 2), x.shape[2:]) + x, torch.rand(2, 3, 16, 16), dynamic=SIZES
        ),
        "TypeError",
    ),
}


def stock(model, run=splitcheck.audit, **how):
    return run(model, "stock", min_block_size=1, **how).models[0].results[0]


@pytest.mark.parametrize("op", FAILING)
def test_a_converter_that_fails_fails_the_gate_and_its_way_out_builds(op, cli):
    program, says = FAILING[op]
    torch.export.save(program(), "cpu.pt2")
    path = labelled_cuda("cpu.pt2", Path("cuda.pt2"))
    run = cli(
        path, "--policy", "stock", "--advice", "none", "--min-block-size", 1, "--max-engines", 9, "--format", "json"
    )
    result = run.model["results"][0]
    (violation,) = run.model["gate"]["violations"]
    assert run.code == 1
    assert violation["rule"] == "compile"
    assert violation["source"] == result["compile_error_source"]
    assert result["compile_error"].startswith(op) and says in result["compile_error"]
    assert "Error Code" not in result["compile_error"] and violation["source"]["line"]
    assert not all(build.ok for build in stock(path, splitcheck.build).builds)
    way = result["conversion"]["ways_out"][0]
    mended = stock(path, splitcheck.build, settings=eval(f"dict({way['type_this']})"))
    assert mended.compile_error is None
    assert [build.ok for build in mended.builds] == [True] * way["engines"]
    assert ("truncate_double" in way["type_this"]) == (says == "float64")


def test_every_failing_node_is_named_and_no_other():
    program = export(lambda x: (x.sqrt().long() + 1).exp().cos() + x, torch.tensor([1, 2, 8]))
    report = splitcheck.audit(program, min_block_size=1)
    failures = report.models[0].results[0].conversion.failures
    assert [failure.op for failure in failures] == ["aten.sqrt.default", "aten.exp.default"]
    assert str(report).count("compile() raises in a converter") == 1
    assert "The model converts with this change, giving" in str(report)


@pytest.mark.xdist_group("audited")
def test_no_model_that_builds_is_said_to_fail(audited):
    conversions = [result.conversion for name in MODELS for result in audited(name).models[0].results]
    assert [
        conversion for conversion in conversions if conversion and (conversion.failures or conversion.unchecked)
    ] == []
    assert {conversion.checked_by.split()[0] for conversion in conversions if conversion} == {"TensorRT-RTX"}


def test_a_plugin_is_unchecked_and_what_follows_it_is_not():
    def body(x, at):
        return x.index_put((at,), x[:2], accumulate=True)

    inputs = (torch.rand(4), torch.tensor([1, 2]))
    report = splitcheck.audit(export(body, *inputs), min_block_size=1, gate={"max_engines": 1})
    assert report.exit_code == 0
    assert "is unchecked: it needs a plugin" in " ".join(str(report).split())
    failures = stock(export(lambda x, at: body(x, at).long().sqrt(), *inputs)).conversion.failures
    assert [failure.op for failure in failures] == ["aten.sqrt.default"]


def test_with_no_bindings_it_says_that_nothing_was_converted(pt2, monkeypatch):
    monkeypatch.setattr(machine, "bindings", lambda name: None)
    assert "Conversion was not checked" in str(splitcheck.audit(pt2("whole")))


class Total(nn.Module):
    def __init__(self, returns_buffer):
        super().__init__()
        self.returns_buffer = returns_buffer
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        new = self.total + x.relu()
        self.total.copy_(new)
        return self.total if self.returns_buffer else new * 1


def scattered(include_self):
    def body(x, at):
        return x.scatter_reduce(0, at, x, "amax", include_self=include_self)

    return export(body, torch.rand(4), torch.tensor([0, 0, 1, 2]))


@pytest.mark.parametrize(
    ("program", "stage", "remedy"),
    [
        (lambda broken: module(Total(broken), torch.rand(4)), "lift_mutated_buffers", "return the new value"),
        (lambda broken: scattered(not broken), "scatter_reduce_decomposition", "include_self=True"),
    ],
    ids=["buffer", "scatter"],
)
def test_a_failure_in_lowering_has_its_stage_its_line_and_a_remedy_that_works(program, stage, remedy):
    with pytest.raises(splitcheck.SplitcheckError, match=rf"failed in {stage}, at node \w+ \(.*\.py:\d+\).*{remedy}"):
        stock(program(True))
    assert stock(program(False)).compile_error is None


@pytest.mark.parametrize(("setting", "codes"), [(True, ["mask-taken-as-causal"]), ("proven", [])])
def test_a_mask_that_is_taken_as_causal_without_proof(setting, codes):
    def body(heads, mask):
        return torch.ops.aten._scaled_dot_product_efficient_attention(heads, heads, heads, mask, False)[0] * 2

    program = export(body, torch.rand(2, 2, 8, 16).half(), torch.zeros(2, 2, 8, 8).half())
    assert [caution.code for caution in stock(program, settings={"attn_bias_is_causal": setting}).cautions] == codes


def test_the_cause_is_quoted_and_not_a_harmless_complaint():
    dynamic = ({0: torch.export.Dim("rows", max=8), 1: torch.export.Dim("columns", max=8)},)
    program = export(lambda x: x[:, -1:] + 1, torch.rand(3, 5, 4), dynamic=dynamic)
    (result,) = splitcheck.audit(program, "stock", min_block_size=1).models[0].results
    assert "negative length" in result.compile_error


def test_an_argument_that_the_bindings_refuse_is_named():
    trt = machine.bindings("tensorrt_rtx")
    with pytest.raises(TypeError) as refusal:
        trt.Builder(trt.Logger(trt.Logger.INTERNAL_ERROR)).create_network("strongly")
    assert complaints.raised(refusal.value).endswith(
        "create_network() a value of a type that it does not take: Builder, 'strongly'"
    )
