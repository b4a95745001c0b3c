"""Ways out and advice are added to a finished answer, and nothing that happens to them changes it."""

import os
import signal
import time

import pytest
import torch

import splitcheck
from splitcheck.errors import SplitcheckError
from splitcheck.stages import suggestions
from tests.support.models import export

ONE = ("--policy", "stock", "--min-block-size", 1, "--format", "json")


def refuse(*_):
    raise SplitcheckError("It will not.")


@pytest.mark.parametrize(
    ("mishap", "says"),
    [
        (refuse, "It will not."),
        (lambda *_: {}["ours"], "a bug in splitcheck (KeyError"),
        (lambda *_: bytearray(2**60), "ran short"),
        (lambda *_: torch.empty(2**50), "ran short"),
        (lambda *_: os.abort(), "SIGABRT"),
        (lambda *_: os.kill(os.getpid(), signal.SIGKILL), "memory ran out"),
    ],
)
def test_the_answer_outlives_its_advice(mishap, says, pt2, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("SPLITCHECK_NO_CACHE", "0")
    monkeypatch.setattr("splitcheck.runner.cache.cache_folder", lambda: tmp_path)
    monkeypatch.setattr(suggestions, "advise", mishap)
    run = cli(pt2("side_by_side"), *ONE, "--max-engines", 2)
    assert run.code == 0
    assert run.model["remedies_cut_short"]
    assert says in run.model["notes"][-1]
    assert list(tmp_path.glob("results/*")) == []


@pytest.mark.slow
def test_a_failed_gate_outlives_advice_that_times_out(pt2, cli, monkeypatch):
    monkeypatch.setattr(suggestions, "fix_offers", lambda _: time.sleep(600))
    run = cli(pt2("side_by_side"), *ONE, "--max-engines", 1, "--timeout", 5)
    assert run.code == 1
    assert "Timed out" in run.model["notes"][-1]


def test_a_verdict_outlives_its_way_out(monkeypatch):
    monkeypatch.setattr(suggestions, "values_way_out", refuse)
    program = export(lambda x: (x * x).sqrt(), torch.rand(4) + 9000)
    report = splitcheck.verify(program, "stock", precision="float16", min_block_size=1)
    assert report.exit_code == 1
    assert report.models[0].remedies_cut_short


def test_a_model_that_is_too_large_to_run_can_be_gated():
    program = export(lambda x: (x[:, None] - x).double().cos().half().mean(), torch.rand(2**20).half())
    assert splitcheck.audit(program, "stock", min_block_size=1, gate={"max_engines": 9}).exit_code == 0
