"""The law of `fix`, on generated models that reach every rule. benchmarks/fixed_files.py tries many more."""

import io

import pytest
import torch

from splitcheck.stages.fix.rules import RULES
from tests.support.generated.models import chained
from tests.support.generated.same_model import breaches, fixed
from tests.support.generated.steps import STEPS

pytest.importorskip("tensorrt_rtx")
BY_NAME = {step.name.replace("_", "-"): step for step in STEPS}
CHAINS = [
    "resize stft write-through-a-view ceil-mode",
    "roi-align deform-conv scatter-mean fft",
    "uint8-resize max-with-index counter attention-layout",
    "constant-size size-remainder variance empty",
    "bitwise uint8 wide-where cast-first negative-index",
    "in-place branch decomposition grid-sample",
    "short-fft real-arithmetic",
    "masked-rows write-after-a-read",
]


def test_the_chains_have_a_step_for_every_rule():
    assert set(RULES) <= set(" ".join(CHAINS).split())


@pytest.mark.slow
@pytest.mark.parametrize("chain", CHAINS)
def test_each_step_reaches_its_rule_and_the_fixed_file_is_the_same_model(chain):
    model = chained([BY_NAME[name] for name in chain.split()], seed=0)
    rules, file = fixed(model)
    assert rules >= RULES.keys() & chain.split()
    assert not list(breaches(model, rules, file))


def test_the_law_sees_a_write_that_is_lost_only_on_large_values():
    model = chained([BY_NAME["in-place"]], seed=0)
    (write,) = model.program.graph.find_nodes(op="call_function", target=torch.ops.aten.clamp_.default)
    write.target = torch.ops.aten.clamp.default
    torch.export.save(model.program, file := io.BytesIO())
    found = "\n".join(breaches(model, {"decomposition"}, file.getvalue()))
    assert "writes take effect" in found
    assert "other values" not in found
