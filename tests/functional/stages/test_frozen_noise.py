"""Up to 2.14, the converters draw random numbers themselves. This process holds 2.15.0, so workers answer."""

import pytest
import torch

import splitcheck
from splitcheck.report import Counts
from tests.support.models import export

pytest.importorskip("tensorrt_rtx")
pytestmark = pytest.mark.slow
RANDN = "aten.randn.default"


@pytest.fixture(scope="module")
def sampler():
    def sample(x):
        mean, spread = (x * 2).chunk(2, 1)
        return (mean + spread.exp() * torch.randn(mean.shape)).tanh()

    return export(sample, torch.rand(2, 8))


def test_fix_leaves_only_the_random_numbers_to_pytorch_and_says_why(sampler):
    fix = splitcheck.fix(sampler, release="2.14", precision="float16", min_block_size=1).report.models[0].fix
    assert fix.with_settings == Counts(1, 1)
    assert fix.verification.verdict == "agrees"
    assert fix.settings["torch_executed_ops"] == [f"torch.ops.{RANDN}"]
    assert "freezes them" in fix.gave_up


def test_frozen_numbers_that_convert_differ(sampler):
    report = splitcheck.verify(sampler, "stock", releases="2.14", min_block_size=1, settings={"truncate_double": True})
    found = report.models[0].results[0].verification
    assert (found.verdict, found.op) == ("differs", RANDN)
    assert "every call gets the same" in found.message
    assert found.ways_out[0].type_this == f'torch_executed_ops={{"torch.ops.{RANDN}"}}'
