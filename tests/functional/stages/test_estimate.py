"""`--gpu`: what the estimate counts, and that it changes nothing else."""

import dataclasses
import json
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import splitcheck
from splitcheck.graph.cost import Cost
from splitcheck.graph.kernels import eager_kernels, engine_kernels, waits_for_the_gpu
from splitcheck.graph.nodes import is_operator, op_name
from tests.support.models import export, module
from tests.support.running import audit_without_advice


def operators(program):
    return list(filter(is_operator, program.graph.nodes))


def estimated(program, gpu="t4", **options):
    return audit_without_advice(program, "stock", 1, gpu=gpu, **options).models[0].results[0].estimate


def test_an_engine_fuses_what_follows_a_product_and_pytorch_does_not():
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 2), nn.GELU())
    ops = operators(module(net, torch.rand(1, 3, 4, 4)))
    assert [len(kernel.steps) for kernel in engine_kernels(ops)] == [3, 2]
    assert len(eager_kernels(ops)) == 5


def test_a_transposed_convolution_is_counted_by_its_input():
    (node,) = operators(module(nn.ConvTranspose2d(8, 3, 2, stride=2), torch.rand(1, 8, 5, 5)))
    assert Cost({}).operations(node) == 8 * 5 * 5 * 3 * 2 * 2


@pytest.mark.parametrize(
    ("body", "waiting"),
    [
        (lambda x: (x > 0.5).nonzero().float().sin(), ["aten.nonzero.default"]),
        (lambda x: x[x > 0.5] * 2, ["aten.index.Tensor"]),
        (lambda x: x * x.sum().item(), ["aten.item.default"]),
        (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), ["higher_order.cond"]),
        (lambda x: x[x.argsort()].half(), []),
    ],
)
def test_which_steps_wait_for_the_gpu(body, waiting):
    assert [op_name(node) for node in filter(waits_for_the_gpu, operators(export(body, torch.rand(8))))] == waiting


def test_a_wait_is_named_and_has_no_figure():
    found = estimated(export(torch.nonzero, torch.rand(8)), settings={"torch_executed_ops": ["aten.nonzero.default"]})
    assert [wait.op for wait in found.waits] == ["aten.nonzero.default"]
    assert found.total_ms == (0, 0)


@pytest.mark.parametrize(
    ("dtype", "gpu", "settings", "tera"),
    [
        (torch.float32, "t4", {}, 8.1),
        (torch.float16, "t4", {}, 65),
        (torch.float32, "a100", {}, 156),
        (torch.float32, "a100", {"disable_tf32": True}, 19.5),
    ],
)
def test_a_large_product_is_bound_by_the_rate_of_its_type(dtype, gpu, settings, tera):
    program = export(torch.matmul, torch.empty(4096, 4096, dtype=dtype), torch.empty(4096, 4096, dtype=dtype))
    low, high = estimated(program, gpu, settings=settings).engines_ms
    assert low == pytest.approx(2 * 4096**3 / tera / 1e9, rel=0.07)  # at best, the data sheet's peak
    assert high == 4 * low


def test_it_follows_the_size_and_reads_only_the_rows_that_are_picked():
    ids = torch.zeros(2, 512, dtype=torch.int64)
    program = torch.export.export(nn.Embedding(50_000, 256), (ids,), dynamic_shapes=({0: Dim("batch", max=4096)},))
    small = estimated(program)
    large = estimated(program, sizes={"input:0": 4000})
    assert (small.sizes, large.sizes) == ({"input:0": 2}, {"input:0": 4000})
    assert small.engines_ms[0] < 0.07
    assert large.engines_ms[0] > 4000 * 512 * 256 * 4 / 300e6 / 2  # the result, at the full bandwidth


def test_it_needs_no_weights(tmp_path):
    def program():
        return module(nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 512)), torch.empty(64, 8))

    with torch.device("meta"):
        torch.export.save(program(), tmp_path / "hollow.pt2")
    assert estimated(tmp_path / "hollow.pt2") == estimated(program())


def test_it_changes_nothing_else(pt2, audited):
    plain = audited("thumbnailer").models[0]
    model = audit_without_advice(pt2("thumbnailer"), min_block_size=1, gpu="Orin NX").models[0]
    assert dataclasses.replace(model, results=(), asked={}) == dataclasses.replace(plain, results=())
    assert tuple(dataclasses.replace(result, estimate=None) for result in model.results) == plain.results
    stock, *_, fused = model.results
    assert stock.estimate.cuts_ms == pytest.approx((0.1 * stock.counts.cuts, 3.1 * stock.counts.cuts))
    assert stock.estimate.fused_ms == fused.estimate.engines_ms == fused.estimate.total_ms


@pytest.mark.slow
def test_fix_shows_before_and_after_at_the_size_that_is_asked():
    def body(x):
        return F.interpolate(x, (12, 12), mode="bilinear", antialias=True).relu()

    program = export(body, torch.rand(2, 3, 32, 32), dynamic=({0: Dim("batch", max=2048)},))
    report = splitcheck.fix(program, min_block_size=1, gpu="orin-nx", sizes={"inputs_0:0": 1000}).report
    fix = report.models[0].fix
    assert fix.estimate_before.cuts_ms == (0.1, 3.1)
    assert fix.estimate.cuts_ms == fix.estimate.pytorch_ms == (0, 0)
    assert fix.estimate.engines_ms[0] > 0.05 + 1000 * 3 * 32 * 32 * 4 / 102e6 / 2
    assert all(f"\n{side} " in str(report) for side in ("before", "after"))
    assert "Speed cost: several kernels" in " ".join(str(report).split())


class Loud(nn.Module):
    """The first product overflows float16."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(512, 512)
        self.second = nn.Linear(512, 8)

    def forward(self, x):
        return self.second(self.first(x * 1e6) / 1e6)


def test_steps_kept_in_float32_show_their_price():
    program = module(Loud(), torch.rand(512, 512))
    report = splitcheck.fix(program, precision="float16", min_block_size=1, gpu="t4").report
    found = report.models[0].fix.estimate
    assert found.engines_ms[0] > 1.2 * found.half_ms[0]
    assert "\nif all in half " in str(report)
    assert "Speed cost: a step takes longer in float32" in str(report)


@pytest.mark.slow
def test_the_command_line(cli, pt2):
    stock = ("--policy", "stock", "--min-block-size", 1)
    Path("audits.yaml").write_text(f"models: [{{path: {json.dumps(str(pt2('whole')))}, gpu: l4}}]")
    assert cli("batch", "audits.yaml", *stock, "--output", "old.json").code == 0
    assert "old stock" in cli("diff", "old.json", pt2("many_cuts"), *stock, "--gpu", "l4").out
    assert "no estimate for the old side" in cli("diff", "old.json", pt2("whole"), *stock, "--gpu", "t4").words
    assert cli("diff", "old.json", "old.json", "--gpu", "t4").code == 2
    unknown = cli(pt2("whole"), "--gpu", "v100")
    assert unknown.code == 2
    assert "t4, l4, a10, a100, h100" in unknown.words
