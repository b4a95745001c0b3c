"""A pass rests on compared outputs: at each size, in each branch, for each sample and on each call."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import splitcheck
from tests.support.models import export, module
from tests.support.verifying import in_float16, seeded, verified

pytest.importorskip("tensorrt_rtx")


def test_a_step_that_raises_where_the_original_runs_differs():
    """In float16 the index is rounded to one past the end."""
    program = export(lambda x, table: table[(x + 2048).long()], torch.tensor([1.0, 3]).half(), seeded(2052))
    found = splitcheck.verify(program, "stock", min_block_size=99).models[0].results[0].verification
    assert found.verdict == "differs"
    assert found.message.startswith("it raises, where the original runs (IndexError")


@pytest.mark.slow
def test_a_guard_that_the_failing_size_breaks_is_named():
    def body(x):
        return F.pixel_shuffle(F.pixel_unshuffle(F.pad(x, (0, -x.shape[3] % 4)), 2), 2)[..., : x.shape[3]] + x

    found = verified(export(body, seeded(1, 2, 4, 8), dynamic=({3: Dim.DYNAMIC(min=4, max=16)},)))
    assert found.verdict == "differs"
    assert "Export left the guard" in found.message
    assert found.sizes == ("inputs_0:3 only at 4, 8, 16 (its range is 4 to 16)",)


def test_a_size_that_cannot_be_simulated_is_unchecked_and_not_covered():
    dynamic = ({2: Dim.DYNAMIC(min=3, max=9)},)
    found = verified(export(lambda x: F.interpolate(x, scale_factor=2.5), seeded(1, 1, 4, 4), dynamic=dynamic))
    assert found.verdict == "unchecked"
    assert found.sizes == ("inputs_0:2 only at 4 (its range is 3 to 9)",)


def power(x):
    return x / x.square().mean().sqrt()


@pytest.mark.parametrize("block_size", [1, 99], ids=["in an engine", "in PyTorch"])
@pytest.mark.parametrize(("gain", "verdict"), [(2, "agrees"), (500, "differs")])
def test_the_outputs_of_an_untaken_branch_are_compared(gain, verdict, block_size):
    program = export(
        lambda x: torch.cond(x.min() > 0, torch.sin, lambda y: power(y * gain), (x,)), seeded(9).abs().half()
    )
    report = splitcheck.verify(program, "stock", min_block_size=block_size)
    assert [case.verdict for case in report.models[0].results[0].verification.cases] == ["agrees", verdict]


def test_a_branch_that_is_only_for_quiet_inputs_is_not_forced_on_loud_ones():
    def body(x):
        return torch.cond(x.abs().max() > 50, lambda y: power(y / y.abs().max()), power, (x,))

    found = verified(export(body, (seeded(9) * 300).half()))
    assert found.verdict == "agrees"
    assert found.cases[1].name == "the second branch of cond, on the inputs times 0.0625"


def test_each_sample_gets_the_check_of_its_operators():
    """The converter ignores the threshold, which two values in 90,000 pass."""
    common = torch.rand(300, 300)
    rare = common.index_put((torch.tensor(4), torch.arange(2)), torch.tensor(3.1))
    program = export(lambda x: F.softplus(x, threshold=3), common)
    for samples in ([common, rare], [rare, common]):
        found = verified(program, inputs=samples)
        assert found.op == "aten.softplus.default"
        assert found.outputs[0].relative_error < 1e-3


def test_a_louder_sample_hides_no_fault_of_another_at_another_size():
    program = export(lambda x: x.sum() * 1.0, torch.ones(4).half(), dynamic=({0: Dim("length", max=1024)},))
    steady = torch.full((4,), 100.0).half()
    louder = torch.tensor([200.0, -200, 200, -199]).half()
    assert [verified(program, inputs=given).verdict for given in ([louder], [steady, louder])] == ["agrees", "differs"]


def test_the_type_of_a_joined_tensor_is_no_obstacle():
    assert verified(export(lambda x: x.sum(0).type_as(torch.cat([x, -x])) + 1, seeded(3, 4))).verdict == "agrees"


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(30_000))

    def forward(self, x):
        self.count.copy_(self.count + (x * 1.003).floor())
        return x + 1


def test_the_next_call_starts_from_the_real_runs_buffers(tmp_path):
    kept = {"autocast_excluded_ops": ["aten.copy_.default"]}
    found = verified(
        module(Counter(), seeded(30_000) / 2 + 2), precision="float16", settings=kept, save_outputs=tmp_path
    )
    saved = map(torch.load, sorted(tmp_path.iterdir()))
    apart = [(each["original"]["buffer count"] - each["simulated"]["buffer count"]).abs().max() for each in saved]
    assert apart == [1, 2, 3, 4]
    assert found.verdict == "agrees"


def test_the_gates_line_names_an_excuse():
    report = splitcheck.verify(
        export(lambda x: x * 1e-4 * 1e-5, seeded(9)), "stock", precision="float16", gate={"max_absolute_error": 1e-6}
    )
    assert " ".join(str(report).split()).count("agrees, though output has an error of 1 (0 without the diff") == 2


def test_an_absolute_limit_excuses_no_wrong_operator():
    program = export(lambda x: F.softplus(x, threshold=1), seeded(99))
    assert verified(program, gate={"max_absolute_error": 9}).stage == "engine"
    assert in_float16(lambda x: x * 7e4, seeded(9), gate={"max_absolute_error": 1e9}).verdict == "differs"


@pytest.mark.slow
def test_a_branch_is_tried_at_each_size():
    def body(x):
        return torch.cond(x.mean() > 0, torch.sin, lambda y: y / y.square().sum(), (x,))

    found = verified(export(body, torch.full((8,), 9.0).half() + seeded(8).half(), dynamic=({0: Dim("n", max=2048)},)))
    assert found.message.startswith("with the second branch of cond at inputs_0:0=2048")


def test_a_branch_that_gives_only_nan_on_made_up_inputs_is_not_covered():
    def body(x):
        return torch.cond(x.abs().sum() >= 0, torch.sin, lambda y: (-1 - y.abs()).log(), (x,)), x + 1

    assert "no run took one of its branches" in verified(export(body, seeded(8))).message


def test_outputs_whose_names_would_clash_are_each_compared():
    found = in_float16(lambda x: {"a.b": x + 900 - 900, "a": {"b": x + 1}, "output": {"a.b": x * 2}}, seeded(9))
    assert [output.name for output in found.outputs] == ["a.b", "a.b#1", "output.a.b"]
    assert found.verdict == "differs"


def test_a_recurrent_layer_in_half_precision_is_widened():
    assert verified(module(nn.LSTM(4, 4).half(), seeded(3, 1, 4).half())).verdict == "agrees"


def test_a_parameter_that_the_model_writes_to_is_state_and_is_left_as_it_was():
    class Stepping(nn.Module):
        def __init__(self):
            super().__init__()
            self.step = nn.Parameter(torch.ones(4), requires_grad=False)

        def forward(self, x):
            with torch.no_grad():
                self.step.add_(1)
            return x * self.step

    program = module(Stepping(), seeded(4))
    before = program.state_dict["step"].clone()
    assert verified(program).verdict == "differs"
    assert torch.equal(program.state_dict["step"], before)


def test_a_sample_that_was_sliced_from_a_batch():
    program = torch.export.export(nn.Linear(8, 8), (seeded(8, 8)[:2],), dynamic_shapes=({0: Dim("rows", max=8)},))
    assert verified(program).verdict == "agrees"
