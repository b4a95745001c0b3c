"""How outputs are judged. Each kind is shown both ways: a sound twin agrees, and a broken one differs."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import splitcheck
from splitcheck.stages.verify.runners import undefined_behaviour
from tests.support.models import export, module
from tests.support.verifying import in_float16, seeded, verified

pytest.importorskip("tensorrt_rtx")


def normed(x):
    """All zeros in float16 once a value passes 256."""
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()


def spread(x):
    """Its two terms cancel where the mean is large."""
    return (x * x).mean(-1) - x.mean(-1).square()


def nearest(points):
    return lambda x: (points.square().sum(-1) - 2 * x @ points.T).argmin(-1)


def test_a_ranking_of_near_ties_agrees_with_both_figures():
    found = in_float16(lambda scores, boxes: boxes[(scores * 1.1).topk(50).indices], seeded(3000) + 9, seeded(3000, 4))
    (output,) = found.outputs
    assert found.verdict == "agrees"
    assert output.relative_error > 0.05
    assert output.error_without_ties < 0.001
    assert "of 50 picks of the ranking aten.topk.default" in found.notes[0]


def test_the_users_limit_is_held_against_the_real_run():
    inputs = seeded(3000) + 9, seeded(3000, 4)
    found = in_float16(lambda x, boxes: boxes[(x * 1.1).topk(50).indices], *inputs, gate={"max_relative_error": 0.05})
    assert "your limit is held against the real run" in found.message


def test_picks_that_are_much_worse_differ():
    found = in_float16(nearest(seeded(50, 6) * 0.3 + 25), seeded(2, 6, seed=1) * 0.3 + 25)
    assert found.verdict == "differs"
    assert "picks of the ranking" in found.message


def test_one_flip_is_no_near_tie_where_the_step_reads_a_wrong_value():
    assert in_float16(lambda x: normed(x).abs().sum() > 1, seeded(16) * 900).verdict == "differs"


def test_a_step_that_ran_in_float32_is_not_blamed():
    kept = {"autocast_excluded_ops": ["aten.round.default", "aten.diff.default"]}
    found = in_float16(lambda x: (x * 1.001).round().diff(), seeded(20_000) * 0.5 + 200, settings=kept)
    assert found.op == "aten.mul.Tensor"
    assert "results of aten.round.default change" in found.message


def written_into(small, large):
    result = torch.zeros(len(small), 12)
    result[:, :4] = large
    result[:, 4:] = small
    return result


BANNED = torch.arange(8) == 3
HIDING = {
    "masked_fill": lambda small, large: small.masked_fill(BANNED, -1e4),
    "a small mask, and a scale": lambda small, large: small.masked_fill(BANNED, -40) * 2,
    "where": lambda small, large: torch.where(BANNED, -1e4, small),
    "written in place": written_into,
    "cat": lambda small, large: torch.cat([large, small], -1).T.flatten(),
    "stack": lambda small, large: torch.stack([large, small[:, :4]])[:, 1:],
}


@pytest.mark.parametrize("name", HIDING)
def test_large_values_hide_no_small_ones(name):
    def body(x, y):
        return HIDING[name](spread(x), y.sigmoid() * 640)

    samples = [((seeded(9, 8, 64) + mean).half(), seeded(9, 4).half()) for mean in (0, 20)]
    found = verified(export(body, *samples[0]), inputs=samples)
    assert [case.verdict for case in found.cases] == ["agrees", "differs"]


def test_an_overflow_that_spoils_one_row_in_many():
    x = seeded(20_000, 8)
    x[7] *= 900
    found = in_float16(normed, x)
    assert found.outputs[0].relative_error < 0.01
    assert found.verdict == "differs"
    assert "float16 ends at 65504" in found.message


def test_an_overflow_that_reaches_no_output():
    assert in_float16(lambda x: 1 / (1 + (x * 6).exp()), seeded(999)).verdict == "agrees"


@pytest.mark.parametrize(("scale", "verdict"), [(1, "agrees"), (900, "differs")])
def test_a_python_number_is_compared(scale, verdict):
    assert in_float16(lambda x: (x + 1, x.square().sum().item()), seeded(16) * scale).verdict == verdict


@pytest.mark.parametrize(("loudness", "verdict"), [(0, "agrees"), (1, "differs")])
def test_a_written_input_is_compared_in_every_case(loudness, verdict):
    """Lowering drops the write, which matters only where it changes the input."""

    def body(x, total):
        total.add_(x.relu())
        return x + 1

    silent = -seeded(8).abs(), seeded(8)
    found = verified(export(body, *silent), inputs=[silent, (silent[0] + 9 * loudness, seeded(8))])
    assert found.verdict == verdict
    assert ("input inputs_1" in [output.name for output in found.outputs]) == bool(loudness)


class Stored(nn.Module):
    """It keeps a weight in bfloat16, and computes in float32."""

    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(1, 8).bfloat16())

    def forward(self, x, y):
        return spread(x.half()).float() * self.scale[0].float(), y.bfloat16().exp()


def test_the_limit_is_that_of_the_type_that_each_output_is_computed_in():
    found = verified(module(Stored(), seeded(9, 8, 64) + 7, seeded(8)))
    assert found.outputs[0].relative_error < 0.05
    assert "output[0] has a relative error" in found.message
    assert found.message.endswith("the limit is 0.01")


@pytest.mark.slow
def test_a_limit_for_one_output_and_saved_outputs(cli):
    torch.export.save(export(lambda x: {"Spread": spread(x), "sum": x.sum(-1)}, seeded(9, 64) + 20), "model.pt2")
    verify = ("verify", "model.pt2", "--policy", "stock", "--precision", "float16", "--min-block-size", 1)
    assert cli(*verify, "--max-relative-error", "sum=0.5").code == 1
    assert cli(*verify, "--max-relative-error", "spraed=0.5").code == 2
    Path("audits.yaml").write_text("models: [{path: model.pt2, gate: {max_relative_error: {Spread: 0.5}}}]")
    run = cli("batch", "audits.yaml", *verify[2:], "--save-outputs", "saved", "--format", "json")
    assert run.code == 0
    (path,) = Path("saved").iterdir()
    saved = torch.load(path)
    expected = saved["original"]["Spread"]
    error = (saved["simulated"]["Spread"] - expected).norm() / expected.norm()
    assert torch.equal(expected, spread(saved["inputs"]["inputs_0"]))
    assert run.model["results"][0]["verification"]["outputs"][0]["relative_error"] == pytest.approx(float(error))
    torch.save({"mine": 1}, path)
    assert cli(*verify, "--save-outputs", "saved").code == 2
    assert torch.load(path) == {"mine": 1}


def test_an_output_that_is_empty_in_every_case_proves_nothing():
    def kept(x):
        return (x * 2)[x > 9]

    assert in_float16(kept, seeded(8)).verdict == "unchecked"
    assert in_float16(kept, seeded(8), inputs=[seeded(8), seeded(8) + 9]).verdict == "agrees"


def test_a_file_with_no_weights_proves_nothing(tmp_path):
    with torch._subclasses.FakeTensorMode():
        program = torch.export.export(nn.Linear(4, 4), (torch.rand(2, 4),))
    program.example_inputs = None
    torch.export.save(program, tmp_path / "model.pt2")
    assert "no weights" in verified(tmp_path / "model.pt2").message


@pytest.mark.slow
def test_our_own_error_is_no_verdict_and_fix_then_writes_nothing(monkeypatch, tmp_path):
    def scattered(y, at):
        return y.scatter(0, at, y * 0)

    def body(x, at):
        return torch.cond(x.sum() > 0, scattered, lambda y, at: y + 1, (x, at))

    program = export(body, torch.rand(4), torch.tensor([0, 0, 1, 2]))
    monkeypatch.setattr(undefined_behaviour, "run_otherwise", lambda call: {}["ours"])
    with pytest.raises(splitcheck.SplitcheckError, match="KeyError: 'ours'") as raised:
        verified(program)
    assert raised.value.exit_code == 3
    with pytest.raises(splitcheck.SplitcheckError, match="KeyError: 'ours'"):
        splitcheck.fix(program, output=tmp_path / "fixed.pt2", min_block_size=1)
    assert list(tmp_path.iterdir()) == []


def test_pixel_positions_are_quantities_and_token_ids_are_not():
    assert in_float16(lambda x: (x.sigmoid() * 1920).round().int(), seeded(999)).verdict == "agrees"
    assert in_float16(lambda ids: (ids.float() * 1).long(), torch.arange(30_000, 30_100)).verdict == "differs"
    assert in_float16(lambda x: (spread(x) * 100).int(), seeded(99, 64) + 20).verdict == "differs"


def test_indices_that_are_joined_to_scores_stay_exact():
    def body(x):
        best = x.max(-1, keepdim=True)
        return torch.cat([best.values, best.indices.float()], -1)

    for candidates, verdict in ((2000, "agrees"), (30_000, "differs")):
        assert in_float16(body, seeded(9, candidates)).verdict == verdict


def test_equal_values_may_sort_in_any_order():
    assert verified(export(lambda x: x.relu().argsort(-1) + 1, seeded(4, 100))).verdict == "agrees"
    assert in_float16(lambda x: x.sigmoid().argsort(descending=True) + 1, seeded(2000)).verdict == "agrees"


def test_nms_runs_widened():
    torchvision = pytest.importorskip("torchvision")
    boxes = torch.tensor([[0, 0, 4, 4], [0, 0, 4, 5], [5, 5, 9, 9.0]])
    assert in_float16(lambda x, y: y[torchvision.ops.nms(y, x.sigmoid(), 0.5)], seeded(3), boxes).verdict == "agrees"


def cautions(found):
    return [note for note in found.notes if note.startswith("Caution")]


def test_tf32_is_a_caution_where_it_would_spoil_an_output():
    def edges(x):
        return F.conv1d(x, torch.tensor([[[1.0, -1.0]]]))

    program = export(edges, seeded(1, 1, 99) + 100)
    found = verified(program)
    assert found.verdict == "agrees"
    assert cautions(found)[0].endswith("Set disable_tf32=True.")
    assert cautions(verified(program, settings={"disable_tf32": True})) == []
    assert cautions(verified(export(edges, seeded(1, 1, 99)))) == []
    assert splitcheck.fix(program, min_block_size=1).settings["disable_tf32"]


def test_sums_in_float16_are_a_caution_where_they_would_spoil_an_output():
    def cancelling(terms):
        signs = torch.ones(terms, 1).index_fill(0, torch.arange(terms // 2), -1)
        return export(torch.matmul, (seeded(16, terms) + 2).half(), signs.half())

    assert cautions(verified(cancelling(4096)))[0].endswith("Set use_fp32_acc=True.")
    assert cautions(verified(cancelling(4096), settings={"use_fp32_acc": True})) == []
    assert cautions(verified(cancelling(16))) == []


@pytest.mark.slow
def test_a_recipe_is_held_against_the_original():
    window = torch.hann_window(400)

    def spectrum(x):
        return torch.stft(x, 400, 160, window=window, return_complex=True).abs().square().clamp(min=1e-12).log10()

    tone = (torch.arange(4000) * 0.17).sin()[None]
    fixed = splitcheck.fix(export(spectrum, tone), allow="stft", min_block_size=1)
    error = (fixed.program.module()(tone) - spectrum(tone)).norm() / spectrum(tone).norm()
    assert error > 1e-4
    assert fixed.report.models[0].fix.verification.outputs[0].relative_error == pytest.approx(float(error), rel=0.5)


@pytest.mark.slow
def test_a_rewrite_in_a_branch_that_no_run_took_is_not_listed_as_checked():
    def inner(y):
        return torch.cond(y.abs().sum() < 0, torch.exp2, torch.sin, (y,))

    program = export(lambda x: torch.cond(x.abs().sum() > 0, inner, torch.cos, (x,)) + 1, seeded(4))
    (rewrite,) = splitcheck.fix(program, min_block_size=1).report.models[0].fix.rewrites
    assert rewrite.checked == ("hard inputs", "conversion")
    assert rewrite.unchecked["the whole model"] == "no run took its branch"


@pytest.mark.parametrize("levels", [2, 9])
def test_the_integer_values_of_a_ranking_are_not_taken_for_its_positions(levels):
    sample = torch.randint(levels, (5, 5, 5), generator=torch.Generator().manual_seed(1))
    assert verified(export(lambda x: tuple(x.mode(-1)), sample)).verdict == "agrees"
