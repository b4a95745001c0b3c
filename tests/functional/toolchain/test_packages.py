"""Quantized and distributed models. `.ci/run` runs this file again with nvidia-modelopt and torchao installed."""

import importlib.util
import re
import shlex
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
import torch.nn.functional as F
from torch import nn
from torch.testing._internal.distributed.fake_pg import FakeStore

import splitcheck
from splitcheck.report import Counts
from tests.support import ROOT, archives
from tests.support.models import Function, export, module
from tests.support.reference import audited_partition, compiled_partition
from tests.support.verifying import verified

STOCK = ("--policy", "stock", "--min-block-size", 1, "--format", "json")
without_packages = pytest.mark.skipif(
    any(map(importlib.util.find_spec, ["modelopt", "torchao"])), reason="the real packages are installed"
)


def net():
    return nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 16)).eval()


def stock(path, **how):
    return splitcheck.audit(path, "stock", min_block_size=1, **how).models[0].results[0]


@pytest.mark.parametrize("config", ["INT8_DEFAULT_CFG", "FP8_DEFAULT_CFG", "NVFP4_DEFAULT_CFG"])
def test_modelopt(config, tmp_path):
    quantization = pytest.importorskip("modelopt.torch.quantization")
    model = net()
    x = torch.rand(16, 32)
    quantization.quantize(model, getattr(quantization, config), lambda each: each(x))
    with torch.no_grad(), quantization.utils.export_torch_mode():
        torch.export.save(module(model, x), path := tmp_path / "model.pt2")
    assert b"quantize_op" in archives.members(path)[archives.PROGRAM]
    assert stock(path).counts == stock(archives.labelled_cuda(path, tmp_path / "cuda.pt2")).counts == Counts(1, 0)


def quantised(model, frames, config="INT8_DEFAULT_CFG", calibration=None):
    quantization = pytest.importorskip("modelopt.torch.quantization")
    calibration = frames if calibration is None else calibration
    model = quantization.quantize(model, getattr(quantization, config), lambda each: each(calibration))
    with torch.no_grad(), quantization.utils.export_torch_mode():
        return module(model, frames)


@pytest.mark.parametrize(("config", "name"), [("INT8_DEFAULT_CFG", "INT8"), ("FP8_DEFAULT_CFG", "FP8")])
def test_the_error_of_a_quantised_model_is_against_its_float_weights(config, name):
    model = net()
    x = torch.randn(16, 32)
    with torch.no_grad():
        expected = model(x)
        program = quantised(model, x, config)
        error = float((model(x) - expected).norm() / expected.norm())
    (report,) = splitcheck.verify(program, "stock", min_block_size=1).models
    (output,) = report.results[0].verification.outputs
    assert report.gate.passed
    assert report.precision == name
    assert report.results[0].half_share > 0.9
    assert output.file_error == pytest.approx(error, rel=0.05)
    assert output.relative_error == pytest.approx(error, rel=0.2)


def test_a_broken_calibration_differs_and_the_line_that_is_printed_mends_it():
    quantization = pytest.importorskip("modelopt.torch.quantization")
    model = net()
    x = torch.randn(16, 32)
    quantised(model, x)
    model[2].input_quantizer.amax = model[2].input_quantizer.amax * 200

    def exported():
        with torch.no_grad(), quantization.utils.export_torch_mode():
            return module(model, x)

    broken = exported()
    found = verified(broken)
    assert found.stage == "file"
    assert verified(broken, reference=broken).verdict == "differs"
    (quantiser,) = found.costly_quantisers
    assert quantiser.module == "2.input_quantizer"
    exec(quantiser.type_this, {"mtq": quantization, "model": model})
    assert verified(exported()).outputs[0].file_error == pytest.approx(quantiser.error_without, rel=0.01)


def test_a_wrong_converter_shows_under_the_limit_of_int8():
    model = nn.Sequential(net(), Function(lambda x: F.softplus(x + 3, threshold=1)))
    found = verified(quantised(model, torch.randn(16, 32)))
    assert found.outputs[0].relative_error < 0.1
    assert found.op == "aten.softplus.default"


def test_weights_cross_a_cut_ahead_of_quantised_layers_and_count_once():
    cut_twice = Function(lambda x: (x + 1).lgamma() * (x + 2).lgamma())
    program = quantised(nn.Sequential(cut_twice, net()), torch.rand(1, 32))
    result = stock(program)
    assert [fallback.crossing_bytes for fallback in result.fallbacks] == [4 * (32 * 48 + 64), 4 * 64]
    assert result.crossing_bytes == 4 * (32 * 48 + 128)
    assert [caution.code for caution in result.cautions] == ["quantised-weights-cross"]


def test_the_guide_to_int8_runs_as_it_is_typed(cli):
    pytest.importorskip("modelopt.torch.quantization")
    guide = (ROOT / "docs/guides/quantised.md").read_text("utf-8")
    code, commands = re.findall(r"```(?:python|sh)\n(.*?)```", guide, re.DOTALL)
    exec(code, {})
    assert [cli(*shlex.split(command)[1:]).code for command in commands.splitlines()] == [0, 0, 0]


@pytest.mark.parametrize("config", ["Int8WeightOnlyConfig", "IntxWeightOnlyConfig"])
def test_torchao(config, cli):
    quantization = pytest.importorskip("torchao.quantization")
    quantization.quantize_(model := net(), getattr(quantization, config)())
    torch.export.save(module(model, torch.rand(2, 32)), "model.pt2")
    assert "--allow-pickle" in cli("model.pt2").err
    assert verified("model.pt2", allow_pickle=True).is_cost_unchecked
    for path in ("model.pt2", archives.labelled_cuda("model.pt2", Path("cuda.pt2"))):
        found = audited_partition(stock(path, allow_pickle=True))
        assert found == compiled_partition("model.pt2", min_block_size=1) == (1, {})


def saved_with(namespace, schema, body):
    """A file whose operator is registered only while it is exported."""
    with torch.library._scoped_library(namespace, "FRAGMENT") as library:
        name = library.define(schema)
        torch.library.register_fake(f"{namespace}::{name}", lambda x, *_: torch.empty_like(x), lib=library)
        operator = getattr(getattr(torch.ops, namespace), name)
        torch.export.save(export(lambda x: body(operator, x), torch.rand(4, 4)), "model.pt2")
    return "model.pt2"


@without_packages
@pytest.mark.parametrize("exponent_bits", [0, 4], ids=["int8", "fp8"])
def test_modelopts_quantizer_without_the_package(exponent_bits, cli):
    def body(quantize, x):
        how = (torch.tensor(1.0), 8, exponent_bits, False, False)
        return quantize(x, *how) @ quantize(torch.ones(4, 4), *how) + x

    schema = "quantize_op(Tensor input, Tensor amax, int num_bits, int exponent_bits, bool unsigned, bool narrow_range)"
    run = cli("build", saved_with("tensorrt", f"{schema} -> Tensor", body), *STOCK)
    (result,) = run.model["results"]
    assert run.code == 0
    assert result["engines"] == 1
    assert result["torch_segments"] == 0
    assert result["segments"][0]["ops"] == 4
    assert "nvidia-modelopt" in run.model["notes"][0]


@without_packages
@pytest.mark.parametrize(
    ("namespace", "name", "package"),
    [("tensorrt", "dynamic_block_quantize_op", "nvidia-modelopt"), ("torchao", "dequantize_affine", "torchao")],
)
def test_where_the_count_depends_on_a_missing_package_it_is_named(namespace, name, package, cli):
    run = cli(saved_with(namespace, f"{name}(Tensor x) -> Tensor", lambda operator, x: operator(x) + 1))
    assert run.code == 3
    assert f"pip install {package}" in run.err


def test_pt2e_has_a_remedy_of_its_own(cli):
    importlib.import_module("torch.ao.quantization.fx._decomposed")
    operators = torch.ops.quantized_decomposed
    how = (0.1, 0, 0, 255, torch.uint8)

    def body(x):
        return operators.dequantize_per_tensor(operators.quantize_per_tensor(x + 1, *how), *how) * 2

    torch.export.save(export(body, torch.rand(4)), "model.pt2")
    words = cli("model.pt2", *STOCK[:4]).words
    assert "quantize the float model with nvidia-modelopt" in words
    assert not any(each in words.lower() for each in ("write a converter", "register a converter", "uint8-math"))


def test_collectives_have_converters_and_their_build_is_unchecked(cli):
    def body(x):
        total = collectives.all_reduce(x * 2, "sum", dist.group.WORLD) + 1
        return collectives.all_gather_tensor(total, 0, dist.group.WORLD).relu()

    dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    try:
        torch.export.save(export(body, torch.rand(4)), "model.pt2")
    finally:
        dist.destroy_process_group()
    assert stock("model.pt2").counts == Counts(1, 0)
    run = cli("build", "model.pt2", *STOCK)
    assert run.code == 1
    assert "unchecked" in run.model["results"][0]["builds"][0]["error"]
