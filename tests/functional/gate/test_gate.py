import dataclasses
import json
import shutil
from pathlib import Path

import pytest
import torch

import splitcheck
from splitcheck.gate.judge import judge
from splitcheck.gate.limits import Limits
from tests.support.models import export

BLOCK_1 = ("--min-block-size", 1)
BASELINE = (*BLOCK_1, "--baseline", "ci/baseline.json")


def test_a_gated_model_with_no_engine_fails(pt2):
    model = splitcheck.audit(pt2("six_taps")).models[0]
    assert judge(model, Limits(), ["stock"]).passed
    assert [violation.rule for violation in judge(model, Limits(max_engines=1), ["stock"]).violations] == ["no-engine"]
    assert not judge(dataclasses.replace(model, error="no", results=()), Limits(), ["stock"]).passed


@pytest.mark.slow
def test_the_gate_covers_stock_unless_policies_are_named(pt2, cli):
    assert cli(pt2("thumbnailer"), *BLOCK_1, "--max-engines", 1).code == 1
    run = cli(pt2("thumbnailer"), *BLOCK_1, "--max-engines", 1, "--policy", "default")
    assert run.code == 0
    assert "ONLY ON AN EMULATED POLICY" in run.out
    assert "Today you get 3 engines" in run.words
    assert "EMULATED" not in cli(pt2("whole"), "--max-engines", 1, "--policy", "default").out


def test_a_waiver_that_matches_nothing_is_reported(pt2, cli):
    run = cli(
        pt2("many_cuts"),
        *BLOCK_1,
        "--deny",
        "rank,no-converter",
        "--waive",
        "aten.lgamma=no kernel yet",
        "--waive",
        "rank=old",
    )
    assert run.code == 0
    assert "Waived aten.lgamma ×20: no kernel yet" in run.words
    assert "The waiver for rank (old) matches nothing" in run.words


def save(body, path="model.pt2"):
    torch.export.save(export(body, torch.rand(4)), path)


@pytest.fixture
def recorded(cli):
    save(lambda x: (x.sin().lgamma() + 1).cos())
    assert cli("model.pt2", *BASELINE, "--update-baseline").code == 0
    return Path("ci/baseline.json")


def test_the_baseline_is_small_sorted_and_versioned(recorded, cli):
    text = recorded.read_text()
    stored = json.loads(text)
    entry = stored["models"]["../model.pt2"]["stock"]
    assert stored["baseline_version"] == 1
    assert entry["engines"] == 2
    assert entry["causes"] == ["no-converter on aten.lgamma.default"]
    assert text == json.dumps(stored, indent=1, sort_keys=True) + "\n"
    cli("model.pt2", *BASELINE, "--update-baseline")
    assert recorded.read_text() == text


@pytest.mark.parametrize(
    ("body", "code", "says"),
    [
        (lambda x: (x.tanh().exp().lgamma() + 1).relu(), 0, "Gate: passed"),
        (lambda x: (x.sin().lgamma() + 1).lgamma().cos(), 1, "found 3 engines; the baseline has 2"),
        (lambda x: (x.sin().digamma() + 1).cos(), 1, "new cause, no-converter on aten.digamma.default"),
        (lambda x: (x.sin().lgamma().lgamma() + 1).cos(), 1, "aten.lgamma.default 1 → 2"),
        (
            lambda x: (x.sin() + 1).cos(),
            0,
            "Record that with: splitcheck model.pt2 --min-block-size 1 --baseline ci/baseline.json --update-baseline",
        ),
    ],
)
def test_a_change_against_the_baseline(body, code, says, recorded, cli):
    save(body)
    run = cli("model.pt2", *BASELINE)
    assert run.code == code
    assert says in run.words


def test_fewer_engines_by_way_of_more_pytorch_is_no_improvement(recorded, cli):
    run = cli("model.pt2", *BASELINE, "--min-block-size", 2)
    assert run.code == 1
    assert "aten.sin.default 0 → 1" in run.words
    assert "settings changed" in run.words


def test_a_changed_toolchain_is_shown(recorded, cli):
    recorded.write_text(recorded.read_text().replace('"torch ', '"torch 1.'))
    run = cli("model.pt2", *BASELINE)
    assert run.code == 0
    assert "toolchain changed" in run.words


def test_updating_one_model_keeps_the_others(recorded, cli):
    shutil.copy("model.pt2", "other.pt2")
    assert "has no entry" in cli("other.pt2", *BASELINE).words
    Path("model.pt2").write_text("broken")
    assert cli("model.pt2", "other.pt2", *BASELINE, "--update-baseline").code == 3
    assert list(json.loads(recorded.read_text())["models"]) == ["../model.pt2", "../other.pt2"]


@pytest.mark.parametrize(
    "text",
    ["<<<<<<< HEAD", "[]", '{"baseline_version": 2, "models": {}}', '{"baseline_version": 1, "models": {"a": 1}}'],
)
def test_a_baseline_that_cannot_be_read_is_not_overwritten(text, pt2, cli):
    Path("baseline.json").write_text(text)
    assert cli(pt2("whole"), "--baseline", "baseline.json", "--update-baseline").code == 2
    assert Path("baseline.json").read_text() == text
