"""`fix` gives a file and the settings that go with it, and they work when pasted."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import yaml
from torch import nn

import splitcheck
from splitcheck.report import Counts
from splitcheck.toolchain.install.upstream import upstream
from splitcheck.toolchain.quiet import quiet
from tests.support.models import export, module
from tests.support.no_device import no_device

pytest.importorskip("tensorrt_rtx")
pytestmark = pytest.mark.xdist_group("recipe")


class Troubled(nn.Module):
    """A cut and a float64 constant that rewrites cure, and squares that overflow in float16."""

    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(3, 8, 3)
        self.second = nn.Conv2d(8, 8, 3)

    def forward(self, image):
        x = self.first(image)
        x = self.second(x / (x.pow(2).mean(1, keepdim=True) + 1e-6).sqrt())
        x = F.avg_pool2d(x, 2, ceil_mode=True).flatten(1)
        return x - torch.quantile(x, 0.5, 1, keepdim=True)


class ConstantQueries(nn.Module):
    def __init__(self):
        super().__init__()
        self.queries = nn.Parameter(torch.randn(1, 1, 10, 32))
        self.project = nn.Linear(32, 32)

    def forward(self, x):
        queries = self.project(self.queries)
        return self.project(F.scaled_dot_product_attention(queries, queries, queries)[:, 0] + x).relu()


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    torch.manual_seed(0)
    net = Troubled().eval()
    image = torch.randn(1, 3, 17, 17) * 600
    output = tmp_path_factory.mktemp("recipe") / "fixed.pt2"
    return net, image, splitcheck.fix(net, args=(image,), precision="float16", device="cpu", output=output)


def error(compiled, net, image):
    with torch.no_grad():
        return float((compiled(image).float() - net(image)).norm() / net(image).norm())


def test_rewrites_and_settings_are_found_together(troubled):
    report = troubled[2].report
    found = report.models[0].fix
    assert report.exit_code == 0
    assert found.with_settings == Counts(1, 0)
    assert found.verification.verdict == "agrees"
    assert [rewrite.rule for rewrite in found.rewrites] == ["ceil-mode", "decomposition"]
    assert not any("autocast" in name for name in found.settings)
    assert "its values reach" in next(kept.why for kept in found.in_float32 if "pow" in kept.ops)
    assert 0.8 < found.half_share < 1


def test_the_printed_call_and_the_python_settings_work_in_the_real_compile(troubled):
    net, image, fixed = troubled
    pasted = {}
    compile_ = upstream().dynamo.compile
    with quiet(), no_device():
        exec(fixed.report.models[0].fix.compile_call, pasted)
        from_python = compile_(fixed.program, arg_inputs=[image], **fixed.settings)
        errors = [error(compiled, net, image) for compiled in (pasted["compiled"], from_python)]
    assert 1e-5 < min(errors) <= max(errors) < 0.01


def test_a_config_gates_the_stored_recipe(troubled, cli):
    gate = {"max_engines": 1, "max_torch_segments": 0, "require_verify": True}
    model = {"path": troubled[2].report.models[0].fix.output, "policies": "stock", "gate": gate, "recipe": True}
    Path("audits.yaml").write_text(yaml.safe_dump({"version": 1, "models": [model]}))
    assert cli("batch", "audits.yaml").code == 0


def test_what_the_user_set_stays():
    program = export(lambda x: (x.sin().double() * 2).float() + 1, torch.rand(2, 8))
    free, held = (
        splitcheck.fix(program, min_block_size=1, settings=settings).report.models[0].fix
        for settings in ({}, {"truncate_double": False})
    )
    assert free.settings["truncate_double"] is True
    assert free.with_settings == Counts(1, 0)
    assert held.settings["truncate_double"] is False
    assert held.with_settings != Counts(1, 0)


def test_a_query_with_every_key_masked_is_named_and_sent_to_fix():
    def body(heads, mask):
        return F.scaled_dot_product_attention(heads * 2, heads, heads, mask) + 1

    mask = torch.ones(4, 4, dtype=torch.bool).tril(-1)
    program = export(body, torch.rand(1, 2, 4, 16), mask)
    found = splitcheck.verify(program, "stock", precision="float16", min_block_size=1).models[0].results[0].verification
    assert found.verdict == "differs"
    assert "every key is masked" in found.message
    way = found.ways_out[0]
    assert (
        way.type_this == "fixed = splitcheck.fix(program, precision='float16', settings={'min_block_size': 1}).program"
    )
    assert way.engines == 1
    assert way.torch_segments == 0


@pytest.mark.slow
def test_attention_that_is_refused_in_half_precision_is_spelt_out():
    program = module(ConstantQueries(), torch.randn(1, 10, 32))
    found = splitcheck.fix(program, precision="float16").report.models[0].fix
    assert found.settings["decompose_attention"] is True
    assert found.with_settings == Counts(1, 0)
    assert "random" not in str(found.rewrites)
    first = splitcheck.audit(program, "stock", precision="float16").models[0].advice[0]
    assert "decompose_attention=True" in [step.type_this for step in first.steps]


@pytest.mark.slow
def test_with_no_recipe_only_precision_changes_the_exit_code():
    halved = export(lambda x: ((x * x).sum(1) * 2).half(), torch.rand(4, 8).half() * 1000)
    plain, strict = (splitcheck.fix(halved, min_block_size=1, precision=kind).report for kind in (None, "float16"))
    assert plain.exit_code == 0
    assert strict.exit_code == 1
    assert "it still differs" in str(strict)


def test_a_trade_of_one_engine_for_cuts_is_said():
    """The converter makes the output too small, and no rule has another form for it."""
    weight = torch.rand(2, 2, 3, 3)
    program = export(
        lambda x: F.conv_transpose2d(x.sin(), weight, stride=2, output_padding=1).cos(), torch.rand(1, 2, 4, 4)
    )
    found = splitcheck.fix(program, min_block_size=1).report.models[0].fix
    assert found.verification.verdict == "agrees"
    assert found.with_settings == Counts(2, 1)
    assert found.gave_up.startswith("The recipe gives up 1 engine, with which ")


@pytest.mark.slow
def test_advice_that_would_spoil_the_values_in_half_precision_is_not_given():
    """The fused kernel keeps its scores in float32, and matrix products do not."""

    def advised(scale):
        net = ConstantQueries()
        net.queries.data *= scale
        advice = splitcheck.audit(module(net, torch.randn(1, 10, 32)), "stock", precision="float16").models[0].advice
        return [step.type_this for change in advice for step in change.steps]

    torch.manual_seed(0)
    assert "decompose_attention=True" in advised(1)
    assert "decompose_attention=True" not in advised(1000)
