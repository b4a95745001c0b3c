"""The caller's process does not change an answer, and is left as it was."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch

import splitcheck
from splitcheck.report import Counts
from tests.support.models import export, module


@contextmanager
def switched(setter, value, usual):
    setter(value)
    try:
        yield
    finally:
        setter(usual)


STATES = {
    "autocast": lambda: torch.autocast("cpu"),
    "inference mode": torch.inference_mode,
    "default device": lambda: torch.device("meta"),
    "fake tensors": lambda: torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True),
    "default type": lambda: switched(torch.set_default_dtype, torch.float64, torch.float32),
    "deterministic": lambda: switched(torch.use_deterministic_algorithms, True, False),
    "coarse products": lambda: switched(torch.set_float32_matmul_precision, "medium", "highest"),
}


class Overflowing(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x * 900) * torch.ones(8)


def verification(program):
    report = splitcheck.verify(program, "stock", precision="float16", min_block_size=1)
    return report.models[0].results[0].verification


@pytest.fixture(scope="module")
def overflowing():
    torch.manual_seed(0)
    program = module(Overflowing(8, 8), torch.rand(4, 8) * 900)
    return program, verification(program)


@pytest.mark.parametrize("state", STATES)
def test_torchs_switches_change_no_verdict(state, overflowing):
    program, usual = overflowing
    assert usual.verdict == "differs"
    with STATES[state]():
        assert verification(program) == usual


def test_the_callers_switches_are_put_back(overflowing):
    with STATES["autocast"](), STATES["default type"](), STATES["default device"]():
        verification(overflowing[0])
        assert torch.is_autocast_enabled("cpu")
        assert torch.ones(1).dtype == torch.float64
        assert torch.ones(1).is_meta


def counts(path, policy="stock"):
    return splitcheck.audit(path, policy, min_block_size=1).models[0].results[0].counts


def test_stock_is_stock_inside_a_policy(pt2):
    with splitcheck.policy("all"):
        assert counts(pt2("six_taps")) == Counts(2, 1)


def test_threads_take_turns(pt2):
    path = pt2("six_taps")
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda policy: counts(path, policy), ["stock", "all"] * 2))
    assert found == [Counts(2, 1), Counts(1, 0)] * 2
    assert logging.root.manager.disable == logging.NOTSET


def test_the_fixed_program_is_the_one_that_was_written(tmp_path):
    x = torch.rand(4)
    first = splitcheck.fix(export(torch.sin, x), output=tmp_path / "fixed.pt2")
    splitcheck.fix(export(torch.cos, x), output=tmp_path / "fixed.pt2")
    assert torch.equal(first.program.module()(x), x.sin())
