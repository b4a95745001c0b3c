import contextlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.export import Dim

import splitcheck
from splitcheck.graph.execution.on_host import run_on_host
from splitcheck.graph.resize import weights
from splitcheck.report import Counts
from splitcheck.stages.fix import fixing
from splitcheck.stages.fix.editor import Editor, RuleAt
from splitcheck.stages.fix.forms import edit_at
from splitcheck.stages.fix.rewriter import Rewriter
from splitcheck.stages.fix.rule import Declined
from splitcheck.stages.fix.rules import resize, uint8
from tests.support import archives
from tests.support.layers import layers_of, network, run_engine
from tests.support.models import export, pixels

FIX = ("--output", "fixed.pt2", "--min-block-size", 1, "--format", "json")


def rewritten(program, kind):
    """With one rule applied wherever it has an offer."""
    editor = Editor(program)
    for place in editor.places():
        with contextlib.suppress(Declined):
            if (node := editor.node_at(place)) and node.op == "call_function" and (edit := edit_at(node, kind.RULE)):
                editor.apply(RuleAt(place, kind.RULE.name), edit)
    return editor.finish().program


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "thumbnailer",
        "no_samples",
        "seven_taps",
        "scaled",
        "corners",
        "upscale",
        "bicubic",
        "resized_twice",
        "half",
        "dynamic_batch",
        "uint8_sum",
        "cast_in_branch",
    ],
)
def test_a_cuda_export_becomes_one_engine_that_builds_and_agrees(name, pt2, cli):
    run = cli("fix", archives.labelled_cuda(pt2(name), Path("cuda.pt2"), index=1), *FIX)
    assert run.code == 0
    assert run.model["fix"]["after"] == {"engines": 1, "torch_segments": 0}
    (result,) = cli("build", "fixed.pt2", "--policy", "stock", "--require-verify", *FIX[2:]).model["results"]
    assert result["verification"]["verdict"] == "agrees"
    assert result["torch_segments"] == 0
    assert [build["ok"] for build in result["builds"]] == [True]
    assert not any(b'"cpu"' in data for name, data in archives.members("fixed.pt2").items() if name.endswith(".json"))


@pytest.mark.slow
def test_the_result_is_the_same_program_to_plain_torch(pt2, cli):
    before = pt2("dynamic_batch").read_bytes()
    assert "splitcheck time" in cli("fix", pt2("dynamic_batch"), "--output", "fixed.pt2").words
    assert pt2("dynamic_batch").read_bytes() == before
    script = """import sys, torch
old, new = map(torch.export.load, sys.argv[1:])
x = torch.rand(5, 3, 16, 16) * 255
torch.testing.assert_close(new.module()(x), old.module()(x))
assert new.call_spec == old.call_spec and str(new.range_constraints) == str(old.range_constraints)
assert new.graph_signature.user_inputs == old.graph_signature.user_inputs
traces = lambda program: {node.meta.get("stack_trace") for node in program.graph.nodes}
assert traces(new) == traces(old) and "splitcheck" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script, pt2("dynamic_batch"), "fixed.pt2"], check=True)


@pytest.mark.slow
def test_weights_are_kept_and_fixing_again_changes_nothing(pt2, cli):
    cli("fix", pt2("thumbnailer"), *FIX)
    old = archives.members(pt2("thumbnailer"))
    new = archives.members("fixed.pt2")
    assert all(new[name] == data for name, data in old.items() if name.startswith(("data/weights", "data/sample")))
    assert cli("fix", "fixed.pt2", "--output", "twice.pt2").code == 0
    assert archives.members("twice.pt2")[archives.PROGRAM] == new[archives.PROGRAM]


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("from_int8", "standard TensorRT"),
        ("dynamic_width", "dynamic"),
        ("double", "float64"),
        ("uint8_out", "does not improve"),
    ],
)
def test_what_is_left_and_why(name, why, pt2, cli):
    fix = cli("fix", pt2(name), *FIX).model["fix"]
    assert [(rewrite["applied"], why in rewrite["detail"]) for rewrite in fix["rewrites"]] == [(False, True)]
    assert fix["before"] == fix["after"]


def test_only_the_rewrites_that_help_are_applied(cli):
    def body(x):
        small = F.interpolate(x + 1, (4, 4), mode="bilinear", antialias=True)
        return (small * 2).to(torch.uint8)

    torch.export.save(export(body, torch.rand(1, 1, 8, 8)), "model.pt2")
    assert [rewrite["applied"] for rewrite in cli("fix", "model.pt2", *FIX).model["fix"]["rewrites"]] == [True, False]
    assert torch.export.load("fixed.pt2").module()(torch.rand(1, 1, 8, 8)).dtype == torch.uint8


def test_a_resize_in_a_no_grad_region_with_a_channels_last_layout(cli):
    def body(x):
        with torch.no_grad():
            small = F.interpolate(x.permute(0, 3, 1, 2), (4, 4), mode="bilinear", antialias=True)
        return small.permute(0, 2, 3, 1).view(-1) + 1

    torch.export.save(export(body, x := torch.rand(2, 8, 8, 3)), "model.pt2")
    assert cli("fix", "model.pt2", *FIX).model["fix"]["after"] == {"engines": 1, "torch_segments": 0}
    torch.testing.assert_close(torch.export.load("fixed.pt2").module()(x), body(x))


def test_uint8_that_is_changed_in_place_is_left():
    def body(x):
        levels = x.to(torch.uint8)
        levels[0] += 9
        return levels.float()

    fix = splitcheck.fix(export(body, torch.rand(2, 2)), min_block_size=1).report.models[0].fix
    assert not any(rewrite.applied for rewrite in fix.rewrites)
    assert "in place" in fix.rewrites[0].detail


def test_the_input_is_never_overwritten(pt2, cli):
    Path("link.pt2").symlink_to(pt2("thumbnailer"))
    assert [cli("fix", pt2("thumbnailer"), "--output", target).code for target in (pt2("thumbnailer"), "link.pt2")] == [
        2,
        2,
    ]


def left_because(run):
    """Why the rules left their nodes, where the output is an unchanged copy."""
    fix = run.model["fix"]
    assert run.code == 0
    assert fix["after"] == fix["before"]
    assert not (any(rewrite["applied"] for rewrite in fix["rewrites"]))
    return " ".join(rewrite["detail"] for rewrite in fix["rewrites"])


@pytest.mark.slow
def test_a_rewrite_that_does_not_check_is_left_out(pt2, cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(uint8, "_wrap", lambda editor, before, value: value)  # the sample inputs alone would not show it
        assert "must be exact" in left_because(cli("fix", pt2("uint8_sum"), *FIX))
    taps = resize.cuda_taps
    monkeypatch.setattr(
        resize, "cuda_taps", lambda *args: taps(*args)._replace(weights=taps(*args).weights * np.float32(1.001))
    )
    assert "is allowed" in left_because(cli("fix", pt2("six_taps"), *FIX))
    assert archives.members("fixed.pt2")[archives.PROGRAM] == archives.members(pt2("six_taps"))[archives.PROGRAM]


@pytest.mark.parametrize("where", ["offer", "edit", "last"])
def test_our_own_exception_is_our_bug_and_nothing_is_written(where, pt2, cli, monkeypatch):
    def broken(*_):
        raise RuntimeError("a slip")

    owner, name = {"offer": (resize, "cuda_taps"), "edit": (Editor, "finish"), "last": (fixing, "gate_command")}[where]
    monkeypatch.setattr(owner, name, broken)
    run = cli("fix", pt2("six_taps"), *FIX)
    assert run.code == 3
    assert "splitcheck failed: RuntimeError: a slip" in run.err
    assert not Path("fixed.pt2").exists()


def test_weights_that_both_the_rewrite_and_the_simulation_get_wrong_are_caught(pt2, cli, monkeypatch):
    taps = weights.cuda_taps
    for module in (weights, resize):
        monkeypatch.setattr(module, "cuda_taps", lambda axis, mode: taps(axis, "bicubic"))
    assert "differs from PyTorch's CPU kernel" in left_because(cli("fix", pt2("six_taps"), *FIX))


@pytest.mark.slow
def test_the_fixed_file_has_the_cuda_kernels_weights_and_keeps_infinity(cli):
    def body(x):
        return F.interpolate(x, (5, 416), mode="bilinear", antialias=True)

    torch.export.save(export(body, torch.rand(1, 1, 12, 512)), "model.pt2")
    assert cli("fix", "model.pt2", *FIX).code == 0
    fixed = torch.export.load("fixed.pt2").module()
    x = torch.zeros(1, 1, 12, 512)
    x[..., 246] = 1
    assert fixed(x)[0, 0, 2, 200].item() == pytest.approx(0.657888472, abs=1.5e-7)  # the CPU kernel has 0.6578875
    x[..., 5, 6] = torch.inf
    assert body(x).isinf().any()
    torch.testing.assert_close(fixed(x), body(x), atol=1e-4, rtol=0)


@pytest.mark.cuda
def test_a_fixed_model_against_eager_on_a_gpu(tmp_path):
    def body(x):
        return F.interpolate(x.float()[0] + 1, (234, 416), mode="bilinear", antialias=True) - 1

    x = pixels(2, 1, 3, 288, 512).cuda()
    model = tmp_path / "model.pt2"
    fixed = tmp_path / "fixed.pt2"
    torch.export.save(export(body, x), model)
    subprocess.run([sys.executable, "-m", "splitcheck", "fix", model, "--output", fixed], check=True)
    program = torch.export.load(fixed)
    assert not any("upsample" in str(node.target) for node in program.graph.nodes)
    torch.testing.assert_close(program.module()(x), body(x), atol=1e-4, rtol=0)  # the CPU's weights are off by 3e-3


def padded(x):
    return F.pad((x * 99).to(torch.uint8), (1, 1), value=114).float() + 1


@pytest.mark.slow
@pytest.mark.parametrize("rows", [Dim("rows", max=16), Dim.DYNAMIC, 2 * Dim("half", max=9)], ids=range(3))
def test_dynamic_dimensions_survive_and_are_checked_at_other_sizes(rows, cli):
    torch.export.save(export(padded, torch.rand(4, 8), dynamic=({0: rows},)), "model.pt2")
    fix = cli("fix", "model.pt2", *FIX).model["fix"]
    assert fix["after"]["torch_segments"] == 0
    assert "Sizes tried: inputs_0:0 from" in fix["notes"][0]
    assert torch.equal(torch.export.load("fixed.pt2").module()(x := torch.rand(6, 8)), padded(x))


@pytest.mark.slow
def test_a_frozen_dimension_or_a_size_baked_in_is_never_written(cli, monkeypatch):
    torch.export.save(export(padded, torch.rand(4, 8), dynamic=({0: Dim("rows", max=16)},)), "model.pt2")
    with monkeypatch.context() as patch:
        patch.setattr(uint8, "_with_layout", lambda _, cast, twin: int(twin.meta["val"].shape[0]) and twin)
        assert "computes something else" in left_because(cli("fix", "model.pt2", *FIX))
        Path("fixed.pt2").unlink()
        patch.setattr(Rewriter, "_drop_broken", lambda _: False)
        patch.setattr(fixing, "_may_be_worse_for_its_rewrites", lambda *_: False)
        run = cli("fix", "model.pt2", *FIX)
        assert run.code == 3
        assert "inputs_0:0 takes" in run.err
        assert not Path("fixed.pt2").exists()
    monkeypatch.setattr(
        uint8, "_with_layout", lambda edit, cast, twin: edit.call(cast, torch.ops.aten.slice.Tensor, twin, 0, 0, 4)
    )
    run = cli("fix", "model.pt2", *FIX)
    assert run.code == 0
    assert not any(rewrite["applied"] for rewrite in run.model["fix"]["rewrites"])


STEPS = [
    lambda x, y, n: x + n,
    lambda x, y, n: n - x,
    lambda x, y, n: x * n,
    lambda x, y, n: x * y,
    lambda x, y, n: torch.sub(x, y, alpha=n % 9),
    lambda x, y, n: -x,
    lambda x, y, n: x // (n % 255 + 1),
    lambda x, y, n: x % (n % 255 + 1),
    lambda x, y, n: x.clamp(n % 99, 200),
    lambda x, y, n: torch.maximum(x, y),
    lambda x, y, n: torch.stack([y, x]).flip(0)[0],
    lambda x, y, n: torch.cat(x.t().contiguous().split(2)[::-1]),
    lambda x, y, n: F.pad(x, (1, 0), value=n % 256)[:, :4],
    lambda x, y, n: x ^ y,
    lambda x, y, n: (x > n).to(torch.uint8) + x,
    lambda x, y, n: (x / 2 - 70).to(torch.uint8),
    lambda x, y, n: (x.to(torch.int8) * 1).to(torch.uint8),
    lambda x, y, n: x.long().mul_(n).byte() + x,
]
SOURCES = [torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.int64, torch.bool, torch.uint8]


@pytest.mark.slow
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(-255, 255)), max_size=4),
    st.sampled_from(SOURCES),
    st.sampled_from([torch.uint8, torch.float32, torch.int64, torch.float64]),
    st.integers(0, 99),
)
def test_the_uint8_rewrite_equals_pytorch(steps, source, result, seed):
    def body(values, other):
        levels = values.to(torch.uint8)
        for step, number in steps:
            levels = step(levels, other, number)
        return levels.to(result)

    values = torch.randn(4, 4, generator=torch.Generator().manual_seed(seed)) * 900
    inputs = [values.long().to(source) if source == torch.uint8 else values.to(source), pixels(4, 4)]
    (found,) = run_on_host(rewritten(export(body, *inputs), uint8), inputs)
    assert found.dtype == result
    assert torch.equal(found, body(*inputs))


def test_the_wrap_is_exact_in_stock_tensorrts_layers():
    def body(x):
        return (x.to(torch.uint8)[1] * 3 - 200).float()

    x = torch.tensor([[0.0] * 5, [255.9, 256.7, -1.5, 3e9, 77.0]])
    np.testing.assert_array_equal(run_engine(rewritten(export(body, x), uint8), "stock", x)[0], body(x))


def test_the_resize_has_no_matrix_product_in_stock_tensorrts_layers():
    def body(x):
        return F.interpolate(x, (7, 9), mode="bicubic", antialias=True)

    program = rewritten(export(body, x := pixels(1, 2, 90, 40).float()), resize)
    np.testing.assert_allclose(run_engine(program, "stock", x)[0], body(x), atol=1e-3)
    assert "MATRIX_MULTIPLY" not in {layer.kind for layer in layers_of(network(program))}
    assert splitcheck.audit(program, "stock").models[0].results[0].counts == Counts(1, 0)
