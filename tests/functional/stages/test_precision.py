"""`fix --precision` writes the precision into the file."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from torch.export import Dim

import splitcheck
from splitcheck.core.attempts import no_progress
from splitcheck.graph import nodes
from splitcheck.graph.operator_kinds import is_product
from splitcheck.report import Counts
from splitcheck.stages.fix import recipe
from splitcheck.stages.remedies.precision import choosing
from splitcheck.stages.remedies.precision.share import share_in
from tests.functional.stages.test_one_engine import RootMeanSquare, net
from tests.support import ROOT
from tests.support.models import export
from tests.support.verifying import seeded

pytest.importorskip("tensorrt_rtx")


def typed(program, precision="float16", **how):
    """The report's `fix` and the program, for a model that must become one engine, mostly in half precision."""
    fixed = splitcheck.fix(program, precision=precision, device="cuda", min_block_size=1, **how)
    fix = fixed.report.models[0].fix
    assert fixed.report.exit_code == 0
    assert (fix.with_settings, fix.verification.verdict) == (Counts(1, 0), "agrees")
    assert fix.half_share > 0.5
    assert "autocast" not in fix.compile_call
    return fix, fixed.program


def product_types(program):
    return [nodes.dtype(node) for node in nodes.walk(program.graph_module) if is_product(node)]


def loud_norm(dtype=torch.float32):
    layers = nn.Sequential(nn.Linear(32, 32), RootMeanSquare(), nn.Linear(32, 32)).to(dtype)
    return torch.export.export(layers, ((seeded(4, 32) * 2000).to(dtype),))


def heads(m, x):
    query, key, value = m.project(x).unflatten(2, (3, 2, 16)).permute(2, 0, 3, 1, 4).unbind()
    return F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_a_bare_engine_with_a_branch_keeps_the_types_of_weights_inputs_and_outputs(precision):
    def body(m, x, cache):
        y = torch.cond(x.mean() > 0, lambda v: m.first(v), lambda v: v.sin(), (x,))
        return torch.cat([cache, m.last(y)], 1), y.sum().half()

    inputs = seeded(2, 3, 32) + 1, seeded(2, 5, 32)
    program = net(body, *inputs, first=nn.Linear(32, 32), last=nn.Linear(32, 32))
    fix, written = typed(program, precision, ship_as="engine")
    assert fix.shipping[0].verdict == "works"
    assert product_types(written) == [getattr(torch, precision)] * 2
    assert {weight.dtype for weight in written.state_dict.values()} == {torch.float32}
    torch.testing.assert_close(written.module()(*inputs), program.module()(*inputs), atol=0.05, rtol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(("release", "settings"), [("2.9", {"use_explicit_typing": True}), ("2.12", {})])
def test_older_releases_get_half_precision_too(release, settings):
    program = net(heads, seeded(1, 6, 32), project=nn.Linear(32, 96))
    fix, _ = typed(program, release=release, ship_as="engine")
    assert fix.settings == {"min_block_size": 1, **settings}


def test_a_model_that_lowering_folds_away_keeps_its_precision():
    typed(net(lambda m, x: m.project(m.project(x).fill_(3.0)), seeded(4, 8), project=nn.Linear(8, 8)))


def test_lengths_are_exact_beyond_what_the_samples_show():
    def body(m, sound, lengths):
        return m.conv(sound), ((lengths.float() - 3) / 2 + 1).floor().long()

    frames = {2: Dim.DYNAMIC(min=16, max=9000)}
    program = net(body, seeded(1, 4, 40), torch.tensor([37]), dynamic=(frames, None), conv=nn.Conv1d(4, 8, 3, 2))
    fix, written = typed(program)
    assert [kept.why for kept in fix.in_float32] == ["it computes on lengths or positions"]
    assert written.module()(seeded(1, 4, 9000), torch.tensor([8997]))[1].item() == 4498


@pytest.mark.slow
def test_the_positions_of_a_rewrite_are_exact_beyond_what_the_samples_show():
    def body(m, image, rois):
        return m.last(torchvision.ops.roi_align(m.first(image), rois, 2, 1.0, 1, aligned=True))

    image = seeded(1, 8, 4, 1500)
    near = torch.tensor([[0, 1.0, 0.5, 5.0, 3.0]])
    far = near + torch.tensor([0, 1400.3, 0, 1400.3, 0])
    program = net(body, image, near, first=nn.Conv2d(8, 8, 1), last=nn.Conv2d(8, 8, 1))
    _, written = typed(program)
    torch.testing.assert_close(written.module()(image, far), program.module()(image, far), atol=5e-3, rtol=0)


def test_attention_with_a_huge_mask_is_right_in_half_precision_where_a_whole_row_is_masked():
    x = seeded(2, 1, 4, 16)
    mask = torch.zeros(2, 1, 1, 4).index_fill(3, torch.tensor(3), torch.finfo().min)
    closed = mask.index_fill(0, torch.tensor(0), torch.finfo().min)
    program = export(lambda x, mask: F.scaled_dot_product_attention(x, x, x, mask), x, mask)
    fix, written = typed(program)
    assert [rewrite.rule for rewrite in fix.rewrites] == ["masked-rows"]
    torch.testing.assert_close(written.module()(x, closed), program.module()(x, closed), atol=0.01, rtol=0)


def test_a_cpu_export_with_state_and_a_mask_still_runs_in_plain_pytorch():
    def body(m, x, keep):
        m.total.copy_(m.total + F.avg_pool3d(m.conv(x), 2).masked_fill(~keep, -1e9).softmax(-1))
        return m.total.clone()

    x = seeded(1, 8, 2, 2, 4)
    program = net(body, x, torch.tensor([True, False]), conv=nn.Conv3d(8, 8, 1), total=torch.zeros(1, 8, 1, 1, 2))
    fix, written = typed(program)
    assert [kept.ops for kept in fix.in_float32] == [("avg_pool3d",), ("softmax",), ("add",)]
    module = written.module()
    module.total.fill_(5000)
    assert module(x, torch.tensor([False, False])).unique().tolist() == [5000.5]


def test_a_step_with_no_half_kernel_on_cuda_stays_wide():
    program = net(lambda m, x: torch.linalg.eigvalsh(m.project(x)).tanh(), seeded(2, 16, 16), project=nn.Linear(16, 16))
    fixed = splitcheck.fix(program, precision="float16", min_block_size=1)
    fix = fixed.report.models[0].fix
    assert fix.verification.verdict == "agrees"
    assert [(kept.ops, "kernel" in kept.why) for kept in fix.in_float32] == [(("linalg_eigvalsh",), True)]
    assert product_types(fixed.program) == [torch.float16]


@pytest.mark.slow
def test_a_half_precision_export_gets_its_float32_steps_and_verify_offers_that():
    program = loud_norm(torch.float16)
    found = splitcheck.verify(program, "stock", min_block_size=1).models[0].results[0].verification
    assert found.verdict == "differs"
    assert "splitcheck.fix(" in found.ways_out[0].type_this
    fix, written = typed(program, precision=None)
    assert [(kept.module, kept.module_class) for kept in fix.in_float32] == [("1", "RootMeanSquare")]
    assert written.module()(*program.example_inputs[0]).dtype == torch.float16
    assert product_types(written) == [torch.float16] * 2


@pytest.mark.slow
def test_fixing_a_typed_file_again_changes_nothing(cli):
    torch.export.save(loud_norm(), "model.pt2")
    first = cli("fix", "model.pt2", "--output", "once.pt2", "--precision", "float16", "--min-block-size", 2)
    assert "Keeps pow, mean, add, rsqrt in `1` (RootMeanSquare) in float32: its values reach" in first.words
    again = cli("fix", "once.pt2", "--output", "twice.pt2")
    assert "starts from the recipe" in again.words
    assert "min_block_size=2" in again.out
    assert Path("once.pt2").stat().st_size == pytest.approx(Path("twice.pt2").stat().st_size, abs=512)
    assert str(torch.export.load("twice.pt2").graph) == str(torch.export.load("once.pt2").graph)


def test_settings_for_autocast_are_taken_for_the_precision(cli):
    torch.export.save(loud_norm(), "model.pt2")
    autocast = ["--set", "enable_autocast=true", "--set", "autocast_low_precision_type=bfloat16"]
    run = cli("fix", "model.pt2", "--output", "fixed.pt2", *autocast, "--set", "autocast_excluded_nodes=2")
    assert run.code == 0
    assert "--precision bfloat16 takes the place of enable_autocast" in run.words
    assert "autocast" not in run.out.partition("Compile it with")[2]
    assert product_types(torch.export.load("fixed.pt2")) == [torch.bfloat16, torch.float32]
    assert cli("fix", "model.pt2", "--output", "fixed.pt2", *autocast, "--precision", "float16").code == 2


def test_giving_the_precision_up_exits_1_with_the_file_written(cli):
    x = seeded(4, 8) * 1000
    torch.export.save(export(lambda x: (x * x).sum(1), x), "model.pt2")
    run = cli("fix", "model.pt2", "--output", "fixed.pt2", "--precision", "float16", "--min-block-size", 1)
    assert run.code == 1
    assert "gives up float16 altogether" in run.words
    assert torch.equal(torch.export.load("fixed.pt2").module()(x), (x * x).sum(1))


def test_a_search_that_runs_out_of_trials_still_agrees(monkeypatch):
    monkeypatch.setattr(choosing, "_TRIALS", 2)
    monkeypatch.setattr(choosing, "_TRIALS_FOR_A_FURTHER_CASE", 2)
    said = []
    choose = recipe.choose

    def watched(search, typing):
        search.progress = said.append
        chosen = choose(search, typing)
        search.progress = no_progress
        return chosen

    monkeypatch.setattr(recipe, "choose", watched)
    fix, _ = typed(loud_norm())
    assert [text.partition(": ")[2] for text in said] == ["trial 1 of at most 2", "trial 2 of at most 2"]
    assert "mul" in fix.in_float32[0].ops


@pytest.mark.slow
def test_the_report_on_the_example_fits_on_a_screen(cli):
    Path("examples").symlink_to(ROOT / "examples")
    run = cli("fix", "examples/camera_encoder.pt2", "--output", "fixed.pt2", "--precision", "float16")
    assert "torch_tensorrt.dynamo.compile(" in run.out
    assert len(run.out.splitlines()) <= 40


def test_writing_to_a_cache_is_no_arithmetic():
    def step(cache, token):
        return cache.index_copy(0, torch.tensor([3]), (token.half() * 2).float())

    assert share_in(export(step, torch.zeros(64, 8), torch.ones(1, 8)).graph_module) == 1
