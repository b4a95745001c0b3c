"""Comparing with the model that was trained. The tests of ModelOpt's own exports are in test_packages.py."""

import copy
import shlex

import pytest
import torch
from torch import nn
from torch.export import Dim

import splitcheck
from tests.support.models import export, module
from tests.support.verifying import seeded, verified

pytest.importorskip("tensorrt_rtx")
X = seeded(6, 8)


def layers(gain=1.0):
    """With a gain of 1e-7, float16 loses the first layer's weights."""
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(8, 16, bias=False), nn.Linear(16, 4, bias=False)).requires_grad_(False)
    net[0].weight *= gain
    net[1].weight *= min(1 / gain, 1e4)
    return net


def halved(net):
    return module(copy.deepcopy(net).half(), (X * 99).half())


def test_weights_that_half_lost_show_only_against_the_float_model():
    net = layers(1e-7)
    program = halved(net)
    assert verified(program).verdict == "agrees"
    found = verified(program, reference=net)
    sample = (X * 99).half()
    error = (program.module()(sample) - net(sample.float())).norm() / net(sample.float()).norm()
    assert found.stage == "file"
    assert found.outputs[0].file_error == pytest.approx(float(error), rel=0.02)
    assert verified(halved(layers()), reference=module(layers(), X)).verdict == "agrees"


def test_a_rewrite_by_hand_is_held_to_the_original_at_each_size_and_by_name():
    dynamic = ({0: Dim("rows", max=32)},)
    original = export(lambda x: {"mean": x.mean(0), "top": x.amax(0)}, X, dynamic=dynamic)

    def verdicts(body):
        return {case.verdict for case in verified(export(body, X, dynamic=dynamic), reference=original).cases}

    assert verdicts(lambda x: {"top": -(-x).amin(0), "mean": x.sum(0) / x.shape[0]}) == {"agrees"}
    assert verdicts(lambda x: {"top": x.amax(0), "mean": x.sum(0) / 6}) == {"agrees", "differs"}


@pytest.mark.parametrize(
    ("reference", "says"),
    [
        (
            lambda: export(torch.sin, X[1:]),
            r"its input inputs_0 is float32\[5, 8\], and the model's is float32\[6, 8\]",
        ),
        (lambda: export(torch.add, X, X), "it has the inputs inputs_0, inputs_1"),
        (lambda: export(lambda x: (x + 1, x + 2), X), r"it has the outputs output\[0\], output\[1\]"),
        (lambda: export(torch.Tensor.long, X), "its output output is int64"),
        (lambda: "absent.pt2", "The reference, absent.pt2, cannot be read"),
    ],
)
def test_a_reference_that_does_not_fit_is_wrong_usage(reference, says):
    with pytest.raises(splitcheck.UsageError, match=says):
        verified(export(torch.sin, X), reference=reference())


@pytest.mark.parametrize(("shift", "verdict"), [(6e-4, "agrees"), (0.012, "differs")])
def test_the_references_choices_excuse_only_flips_from_rounding(shift, verdict):
    def mask(offset):
        return export(lambda x: (x + offset) > 0, seeded(50_000))

    found = verified(mask(shift), reference=mask(0.0))
    assert 0 < found.outputs[0].relative_error < 0.01
    assert found.verdict == verdict


def test_the_untaken_branch_and_later_calls_are_the_references_too():
    def branching(other):
        return export(lambda x: torch.cond(x.abs().sum() >= 0, torch.sin, other, (x,)), X)

    class Summing(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(6, 8))

        def forward(self, x):
            return self.total.add_(x) * 1

    assert verified(branching(torch.cos), reference=branching(torch.tan)).verdict == "differs"
    forgetful = verified(export(lambda x: x * 1, X), reference=Summing())
    assert [case.verdict for case in forgetful.cases] == ["agrees", "differs"]


@pytest.mark.slow
def test_the_printed_gate_names_the_original_and_the_cache_knows_it(cli, monkeypatch, tmp_path):
    torch.export.save(module(layers(), X), "model.pt2")
    limit = ("--max-absolute-error", "output=0.001")
    fix = cli("fix", "model.pt2", "--output", "fixed.pt2", "--min-block-size", 1, *limit, "--format", "json")
    gate = shlex.split(fix.model["fix"]["gate_command"])[1:]
    assert f"--reference model.pt2 {shlex.join(limit)}" in shlex.join(gate)
    monkeypatch.setenv("SPLITCHECK_NO_CACHE", "0")
    monkeypatch.setattr("splitcheck.runner.cache.cache_folder", lambda: tmp_path / "cache")
    assert cli(*gate).code == 0
    torch.export.save(module(nn.Linear(8, 4), X), "model.pt2")
    assert cli(*gate).code == 1


class Packed(nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.scale = float(weight.abs().max()) / 127
        self.register_buffer("levels", (weight / self.scale).round().to(torch.int8))

    def forward(self, x):
        return x @ (self.levels.float() * self.scale).T


def test_the_cost_of_weights_that_are_stored_in_int8_is_unchecked_without_a_reference():
    net = nn.Linear(8, 16, bias=False).requires_grad_(False)
    program = module(Packed(net.weight), X)
    (alone,) = splitcheck.verify(program, "stock", min_block_size=1).models
    (held,) = splitcheck.verify(program, "stock", min_block_size=1, reference=net).models
    assert alone.precision == "INT8"
    assert "--reference" in alone.gate.unchecked["what quantising cost"]
    assert held.gate.passed
    assert "what quantising cost" not in held.gate.unchecked
    assert held.results[0].verification.outputs[0].file_error > 0.001


def against(body, trained, *samples, **how):
    return verified(export(body, *samples, **how), reference=export(trained, *samples, **how))


def test_a_branch_that_only_the_reference_has_is_sought():
    def trained(x):
        return torch.cond(x.abs().mean() > 0.5, torch.sin, torch.cos, (x,))

    assert against(lambda x: torch.where(x.abs().mean() > 0.5, x.sin(), x.cos()), trained, X).verdict == "agrees"
    assert "the reference's cond" in against(torch.sin, trained, X).message


def test_a_forced_branch_may_be_the_references_other_one():
    def swapped(x):
        return torch.cond(x.abs().sum() < 0, torch.cos, torch.sin, (x,))

    found = against(swapped, lambda x: torch.cond(x.abs().sum() >= 0, torch.sin, torch.cos, (x,)), X)
    assert found.verdict == "agrees"
    assert found.cases[1].name.endswith("forced")


def test_a_square_sample_hides_no_mixed_up_sides():
    sides = ({0: Dim("height", min=4, max=16), 1: Dim("width", min=4, max=16)},)
    assert against(lambda x: x / x.shape[0], lambda x: x / x.shape[1], seeded(8, 8), dynamic=sides).verdict == "differs"


def test_the_references_pieces_and_indices_count():
    scale = torch.tensor([30.0] * 7 + [0.01])

    def joined(x):
        return torch.cat([x[:, :7] * 30, x[:, 7:] * 0.015], 1)

    assert against(lambda x: x * scale, joined, X).outputs[0].relative_error == pytest.approx(1 / 3)
    scores = seeded(4, 9000) + torch.arange(9000) / 99

    def nearly_argmax(x):
        return ((x == x.amax(1, True)) * torch.arange(9000.0)).sum(1).long() + 1

    assert against(nearly_argmax, lambda x: x.argmax(1), scores).verdict == "differs"


def test_the_references_picks_excuse_no_scores_that_are_wrong():
    scores = seeded(64, 200)
    noise = seeded(64, 200, seed=1)
    assert against(lambda x: (x + noise / 30).topk(5).indices, lambda x: x.topk(5).indices, scores).verdict == "differs"


def test_a_files_own_noise_excuses_no_distance_from_the_reference():
    def angles(x):
        return (x * 3e5 + 0.1).sin()

    assert against(lambda x: angles(x) * 1.02, angles, X).verdict == "differs"


def test_a_mask_in_int8_is_no_quantised_weight():
    mask = torch.ones(6, 6).tril().to(torch.int8)
    assert against(lambda x: (x @ x.T * mask) @ x * 1.05, lambda x: (x @ x.T * mask) @ x, X).verdict == "differs"
