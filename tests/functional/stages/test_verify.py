"""Whether the compiled model computes what the original does."""

import dataclasses
import json
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import splitcheck
from splitcheck.render.formats import SUFFIXES, renderer
from splitcheck.toolchain.install import machine
from splitcheck.toolchain.install.upstream import converters_for, upstream
from splitcheck.toolchain.partitioning.partition import Partitioner
from splitcheck.toolchain.patches.converters import converters_replaced
from tests.support.archives import labelled_cuda
from tests.support.models import Function, export, module
from tests.support.verifying import verified

pytest.importorskip("tensorrt_rtx")
aten = torch.ops.aten
t = torch.tensor
TABLE = torch.arange(12.0).view(3, 4)
GROUPS = t([0, 0, 1, 2])


def looked_up(columns):
    return export(lambda x, i, j: x[i, j] * 2, TABLE, t([1, 2]), t(columns))


def masked():
    def body(heads, mask):
        return aten._scaled_dot_product_efficient_attention(heads, heads, heads, mask, False)[0] * 2

    return export(body, torch.rand(1, 2, 8, 16).half(), torch.zeros(1, 2, 8, 8).half())


def converter_of(operator, convert):
    entry = dataclasses.replace(converters_for(operator)[0], converter_implementation=convert)
    return converters_replaced(operator, [entry])


WRONG = {
    "aten.index.Tensor": (lambda: looked_up([-1, -2]), "engine", ("7", "10"), ("3", "6")),
    "aten.where.self": (
        lambda: export(lambda i: torch.where(i > 3, i, i * 0), t([1, 2**33 + 5])),
        "engine",
        ("8589934597",),
        ("5",),
    ),
    "aten.scatter_reduce.two": (
        lambda: export(lambda x, i: x.scatter_reduce(0, i, x, "mean").sin(), t([3.0, 7.5, 2, 1]), GROUPS),
        "lowering",
        ("4.5", "4.75", "1.5"),
        ("4", "4", "1"),
    ),
}


@pytest.mark.parametrize("op", WRONG)
def test_the_first_wrong_operator_is_named_with_values_from_both_sides(op):
    program, stage, expected, actual = WRONG[op]
    found = verified(program())
    assert found.verdict == "differs"
    assert found.stage == stage
    assert found.op == op
    assert found.expected == expected
    assert found.actual == actual
    assert found.source.line and found.max_error > 0.5
    ways = [way.type_this for way in found.ways_out]
    assert ways == ([f'torch_executed_ops={{"torch.ops.{op}"}}'] if stage == "engine" else [])


def test_a_mask_that_lowering_drops_and_the_setting_that_keeps_it():
    found = verified(masked())
    assert found.verdict == "differs"
    assert found.stage == "lowering"
    assert found.ways_out[0].type_this == 'attn_bias_is_causal="proven"'
    assert verified(masked(), settings=eval(f"dict({found.ways_out[0].type_this})")).verdict == "agrees"


@pytest.mark.parametrize(
    "name", ["thumbnailer", "bicubic", "half", "attention_bfloat16", "filled", "rotary", "cache", "keywords", "nonzero"]
)
def test_cuda_exports_agree_under_every_policy(name, pt2, tmp_path):
    report = splitcheck.verify(labelled_cuda(pt2(name), tmp_path / "cuda.pt2"), min_block_size=1)
    failing = "compile() raises, so there is no compiled model" if name == "keywords" else ""
    assert {
        (result.verification.verdict == "agrees", result.verification.message) for result in report.models[0].results
    } == {(not failing, failing)}


class Hard(nn.Module):
    """Rounding that piles up, ties, random numbers, autocast, and writes to a buffer."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(64, 64).half()
        self.register_buffer("total", torch.zeros(4, 64))

    def forward(self, x):
        y = x.half()
        for _ in range(12):
            y = self.layer(y).sin() * 2
        with torch.autocast("cpu", torch.bfloat16):
            z = (x @ x.T).exp()
        self.total += y + torch.rand_like(x)
        levels = (y * 2).round()
        return levels.argmax(1), levels.topk(9)[1], y % 0.3, z, self.total * 1


@pytest.mark.slow
def test_no_false_alarm():
    torch.manual_seed(0)
    found = verified(module(Hard(), torch.rand(4, 64) / 4))
    assert found.verdict == "agrees"
    assert found.message == ""


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-3), (torch.float16, 0.05)])
def test_a_converter_that_is_slightly_wrong_is_caught(dtype, error):
    def convert(ctx, target, args, kwargs, name):
        return upstream("dynamo.conversion.impl").elementwise.mul(ctx, target, None, name, args[0], -1 - error)

    with converter_of(aten.neg.default, convert):
        found = verified(export(lambda x: (-x.exp()).tanh(), torch.rand(9, dtype=dtype)))
    assert found.verdict == "differs"
    assert found.op == "aten.neg.default"


def test_a_size_that_a_converter_bakes_in_shows_at_the_second_size():
    def convert(ctx, target, args, kwargs, name):
        return upstream("dynamo.conversion.impl").elementwise.mul(ctx, target, None, name, args[0], -torch.ones(4))

    program = export(lambda x: -x, torch.rand(4), dynamic=({0: Dim("rows", max=8)},))
    assert [case.name for case in verified(program).cases][1:] == ["inputs_0:0=1", "inputs_0:0=8", "inputs_0:0=5"]
    with converter_of(aten.neg.default, convert):
        found = verified(program)
    assert found.message.startswith("with inputs_0:0=8, the engine would stop")


def test_a_wrong_value_that_only_a_buffer_gets():
    class Means(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("means", torch.ones(4))

        def forward(self, x, at):
            self.means.copy_(self.means.scatter_reduce(0, at, x, "mean"))
            return x + 1

    assert verified(module(Means(), torch.rand(4), GROUPS)).op == "aten.scatter_reduce.two"


def test_a_write_to_an_input_that_lowering_drops():
    found = verified(export(lambda x, seen: (seen[1:].add_(1), x * 2)[1], torch.rand(3), torch.zeros(3)))
    assert found.op == "aten.add_.Tensor"
    assert "the write to the input inputs_1 is lost" in found.message


def test_what_cannot_be_simulated_never_agrees(monkeypatch):
    plugin = verified(export(lambda x, at: x.index_put((at,), x, accumulate=True) + 1, torch.rand(4), GROUPS))
    assert plugin.verdict == "unchecked"
    assert [complaint.op for complaint in plugin.unchecked] == ["aten.index_put.default"]
    scaled = verified(export(lambda x: F.interpolate(x, scale_factor=1.5), torch.rand(1, 1, 5, 5)))
    assert scaled.verdict == "unchecked"
    assert "no whole size" in scaled.message
    monkeypatch.setattr(machine, "bindings", lambda name: None)
    assert verified(looked_up([0, 1])).verdict == "unchecked"


@pytest.mark.slow
def test_exit_codes_inputs_and_yaml(cli):
    torch.export.save(looked_up([3, 2]), "model.pt2")
    for name, columns in {"negative": [-1, 0], "outside": [9, 9]}.items():
        torch.save((TABLE, t([1, 2]), t(columns)), f"{name}.pt")
    verify = ("verify", "model.pt2", "--policy", "stock", "--min-block-size", 1)
    assert [cli(*verify, *more).code for more in ([], ["--inputs", "negative.pt"], ["--inputs", "outside.pt"])] == [
        0,
        1,
        3,
    ]
    assert cli(*verify[1:], "--require-verify", "--inputs", "outside.pt").code == 1
    Path("audits.yaml").write_text("models: [{path: model.pt2, inputs: negative.pt, gate: {require_verify: true}}]")
    run = cli("batch", "audits.yaml", "--min-block-size", 1, "--format", "json=report.json")
    assert run.code == 1
    assert cli("merge", "report.json").code == 1
    assert (
        json.loads(Path("report.json").read_text())["models"][0]["results"][0]["verification"]["verdict"] == "differs"
    )


def test_every_format_says_that_it_is_a_simulation():
    for columns, verdict in (([3, 2], "agrees"), ([-1, 0], "differs")):
        report = splitcheck.verify(looked_up(columns), "stock", min_block_size=1)
        for name in SUFFIXES:
            text = " ".join(renderer(name)(report).split())
            assert "This is a simulation on the CPU" in text and verdict in text


def test_a_folded_constant_that_differs_in_its_last_bit_tips_no_comparison():
    def body(x):
        return (x > torch.linspace(-1, 1, 255)).float()

    sample = torch.cat([torch.linspace(-1, 1, 255)[None], torch.rand(99, 255)])
    assert verified(export(body, sample)).verdict == "agrees"


def halved(net, *inputs):
    return module(net.half(), *(value.half() for value in inputs))


class Normed(nn.Module):
    """Its squares pass 65504."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(8, 8)
        self.norm = Function(self.by_hand)
        self.last = nn.Linear(8, 8)

    @staticmethod
    def by_hand(x):
        return x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()

    def forward(self, x):
        return {"scores": self.last(self.norm(self.first(x)))}


@pytest.mark.slow
def test_an_overflow_is_named_with_its_module_and_the_outputs_error():
    torch.manual_seed(0)
    net = Normed()
    loud = torch.randn(4, 8) * 900
    for found in (verified(module(net, loud), precision="float16"), verified(halved(net, loud))):
        assert found.verdict == "differs"
        assert found.stage == "outputs"
        assert found.op == "aten.pow.Tensor_Scalar"
        assert found.module == "norm"
        (output,) = found.outputs
        assert output.name == "scores"
        assert output.dtype == "float16"
        assert output.relative_error > 0.5
        assert [way.type_this.partition("(")[0] for way in found.ways_out] == ["fixed = splitcheck.fix"]


@pytest.mark.slow
def test_a_sound_model_in_half_precision_agrees_within_the_users_limit(cli):
    torch.manual_seed(0)
    torch.export.save(module(Normed(), torch.randn(4, 8)), "model.pt2")
    half = ("model.pt2", "--policy", "stock", "--precision", "float16")
    run = cli("verify", *half, "--format", "json", "--format", "terminal=report.txt")
    (output,) = run.model["results"][0]["verification"]["outputs"]
    assert run.code == 0
    assert output["original_dtype"] == "float32"
    assert 1e-5 < output["relative_error"] < 0.01
    assert "of the limit, 65504" in " ".join(Path("report.txt").read_text().split())
    assert cli(*half, "--max-relative-error", 1e-5).code == 1
    assert "its values were not checked" in cli(*half).words


@pytest.mark.parametrize(
    ("body", "sample", "op", "says"),
    [
        (lambda x: x - x.sum() / 400, torch.full((400,), 200.0) + torch.rand(400), "aten.sum.default", "NaN or inf"),
        (lambda x: (x * 1.37)[:, None].T.sin(), t([999.0, 741.0, 867.0]), "aten.mul.Tensor", "aten.sin"),
    ],
)
def test_the_step_that_rounds_is_blamed(body, sample, op, says):
    found = verified(export(body, sample.half()))
    assert found.verdict == "differs"
    assert found.op == op
    assert says in found.message


def test_operators_that_are_each_close_can_still_miss_the_output():
    found = verified(export(lambda x: x.expm1() / x, torch.logspace(-12, 0, 9)))
    assert found.verdict == "differs"
    assert found.op == "aten.expm1.default"
    cancelling = verified(export(lambda x: (x.expm1() - x.expm1().mean()).sum(), torch.linspace(0.1, 2, 500)))
    assert cancelling.verdict == "agrees"


def test_a_near_tie_is_no_alarm():
    def body(x):
        scores = x * 1.001 + 3
        return scores.argmax(1), scores.topk(3)[1].float(), (scores > 3.5).long(), (scores * 9).round()

    torch.manual_seed(0)
    found = verified(export(body, torch.rand(64, 300)), precision="float16")
    assert found.verdict == "agrees"
    assert found.notes[0].startswith("Near ties change")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("planted", ["converter", "hidden converter", "wiring"])
def test_planted_faults_are_caught(planted, dtype, monkeypatch):
    def body(x, y):
        return (x.exp() - (y.cos() + 2).lgamma()).neg().sigmoid() * (0 if planted == "hidden converter" else 1) + y

    def convert(ctx, target, args, kwargs, name):
        return upstream("dynamo.conversion.impl").elementwise.mul(ctx, target, None, name, args[0], -0.8)

    def crossed(self, settings, compile_module=Partitioner._compile):
        compiled = compile_module(self, settings)
        last = [node for node in compiled.graph.nodes if node.op == "call_module"][-1]
        last.args = last.args[::-1]
        return compiled

    torch.manual_seed(0)
    program = export(body, *torch.rand(2, 50, dtype=dtype).clone().unbind())
    assert verified(program).verdict == "agrees"
    if planted == "wiring":
        monkeypatch.setattr(Partitioner, "_compile", crossed)
        assert verified(program).verdict == "differs"
        assert verified(program).stage == "outputs"
    else:
        with converter_of(aten.neg.default, convert):
            assert verified(program).op == "aten.neg.default"


def pool(x):
    return F.adaptive_avg_pool2d(x, 3)


IMAGE = torch.rand(1, 1, 8, 8)


@pytest.mark.parametrize(
    ("body", "inputs", "verdict", "says"),
    [
        (pool, [IMAGE * 0], "differs", "with seeded inputs"),
        (pool, [IMAGE * torch.nan], "differs", "with seeded inputs"),
        (lambda x: (-1 - x).log() + 1, [IMAGE], "unchecked", "all NaN in the original too"),
        (lambda x: torch.cond(x.sum() > 0, lambda y: y[..., :3, :3] + 1, pool, (x,)), [IMAGE], "differs", "branch"),
        (lambda x: (x - 0.5).sqrt().clamp(max=1).nan_to_num(7), [IMAGE], "unchecked", "need not pass on"),
        (lambda x, at: x.scatter(0, at, x + 1), [torch.arange(4.0), GROUPS], "unchecked", "one place twice"),
        (lambda x, at: x.scatter(0, at, x * 0), [torch.rand(4), GROUPS], "agrees", ""),
        (lambda x: aten._softmax(x, -1, True), [IMAGE.half()], "agrees", ""),
    ],
)
def test_inputs_that_could_hide_a_fault(body, inputs, verdict, says):
    found = verified(export(body, *inputs))
    assert found.verdict == verdict
    assert says in found.message


def test_offsets_stay_valid_at_another_size():
    sizes = ({0: Dim("indices", max=64)}, {0: Dim("bags", max=8)})
    bags = nn.EmbeddingBag(9, 4)
    found = verified(torch.export.export(bags, (t([1, 2, 4, 5, 4, 3]), t([0, 3, 5])), dynamic_shapes=sizes))
    assert found.verdict == "agrees"
    assert found.sizes == ("input:0 from 1 to 64", "offsets:0 from 1 to 8")


def test_partial_sums_that_would_overflow_are_noted():
    left = t([[200.0, 200, -200, -199]]).half()
    right = torch.full((4, 2), 200.0).half() + t([0, 1]).half()
    assert any("use_fp32_acc" in note for note in verified(export(torch.matmul, left, right)).notes)


def test_inputs_are_matched_by_name_and_held_to_the_range(cli):
    class Masked(nn.Module):
        def forward(self, image, mask):
            return pool(image) * mask.mean()

    rows = {0: Dim("rows", max=4)}
    ones = torch.ones(2, 1, 8, 8)
    noise = torch.rand(2, 1, 8, 8)
    torch.export.save(torch.export.export(Masked(), (noise, ones), dynamic_shapes=(rows, rows)), "model.pt2")

    def given(tensors):
        torch.save(tensors, "inputs.pt")
        return cli("verify", "model.pt2", "--policy", "stock", "--min-block-size", 1, "--inputs", "inputs.pt")

    assert given({"mask": ones, "image": noise}).code == 1
    unnamed = given({"a": ones, "b": noise})
    assert unnamed.code == 0
    assert "taken in order" in unnamed.words
    five = torch.rand(5, 1, 8, 8)
    wrong = [{"image": noise, "masks": ones}, (noise.long(), ones), (five, five), (noise, five[:3])]
    assert [given(tensors).code for tensors in wrong] == [2] * 4


def test_a_model_that_cannot_fit_is_refused_at_once():
    huge = export(lambda x: (x[:, None] * x).sum(), torch.rand(2**20))
    with pytest.raises(splitcheck.SplitcheckError, match=r"needs about 8796\.\d GB.*smaller batch"):
        verified(huge)


def test_settings_that_do_nothing_are_pointed_out():
    def notes(**settings):
        return " ".join(
            splitcheck.audit(module(Normed(), torch.rand(1, 8)), "stock", settings=settings).models[0].notes
        )

    assert "does nothing without autocast_low_precision_type" in notes(enable_autocast=True)
    said = notes(enable_autocast=True, autocast_excluded_nodes=["norm", "orm"], autocast_excluded_ops=["pow", "sin"])
    assert "'norm'" not in said
    assert "'orm'" in said
    assert "aten.sin, which is not" in said
    assert "pow.Tensor_Scalar" in said


@pytest.mark.parametrize("body", [lambda x: (x * 2).uniform_() + x, lambda x: (x * 2).nonzero(as_tuple=True)])
def test_a_draw_in_place_and_several_index_outputs_are_no_alarm_in_half_precision(body):
    assert verified(export(body, torch.rand(3, 4).half())).verdict == "agrees"


@pytest.mark.parametrize(
    "body", [lambda x: (x.sin() * 2).to_sparse(), lambda x: torch.sparse.mm(x.to_sparse(), x).sin()]
)
def test_sparse_values_are_compared(body):
    found = verified(export(body, torch.rand(4, 4)))
    assert found.verdict == "agrees"
    assert found.outputs[0].relative_error < 1e-6


def test_a_constant_sample_is_pointed_out_where_seeded_inputs_do_not_run():
    def body(x):
        torch._assert_async((x == 1).all())
        return x.sin()

    assert "the model refuses seeded inputs" in " ".join(verified(export(body, torch.ones(4))).notes)


def test_a_depth_map_in_uint16_agrees():
    assert verified(export(lambda x: (x * 9).to(torch.uint16), torch.rand(4, 4))).verdict == "agrees"
