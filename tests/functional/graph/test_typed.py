"""A typed graph is the same model to plain torch, whichever of its steps are wide."""

import copy
import io
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_leaves

from splitcheck.graph import nodes
from splitcheck.graph.dimensions import dynamic_dimensions
from splitcheck.graph.operator_kinds import is_product
from splitcheck.graph.typed import rounds, steps, typed
from tests.support.generated.models import generate
from tests.support.models import export


class TypesChecked(torch.fx.Interpreter):
    def run_node(self, node):
        result = super().run_node(node)
        if isinstance(result, torch.Tensor) and node.op == "call_function":
            assert result.dtype == nodes.dtype(node), node.format_node()
        return result


def results(program, *inputs, calls=1):
    """The outputs of each call, and then the inputs and the state as the calls left them."""
    module = copy.deepcopy(program.module(check_guards=False))
    given = [value.clone() for value in inputs]
    with torch.no_grad():
        outputs = [copy.deepcopy(TypesChecked(module).run(*given)) for _ in range(calls)]
    return tree_leaves([outputs, given, list(module.buffers())])


def reloaded(program):
    torch.export.save(program, saved := io.BytesIO())
    return torch.export.load(saved)


def some_of(candidates, seed):
    choices = random.Random(seed)
    return {step for step in candidates if choices.random() < 0.4}


def assert_the_same_model(program, *inputs, half=torch.float16, within=0.02):
    expected = results(program, *inputs, calls=2)
    for wide in (set(), *(some_of(steps(program), seed) for seed in range(4))):
        actual = results(typed(program, half, wide)[0], *inputs, calls=2)
        torch.testing.assert_close(actual, expected, atol=within, rtol=within)


@pytest.mark.parametrize("seed", range(16))
def test_generated_models(seed):
    model = generate(seed, ("views", "writes", "branches", "state"))
    assert_the_same_model(model.program, *model.inputs(seed, **model.allowed_sizes(seed)), within=0.05)
    all_wide, _ = typed(model.program, torch.float16, set(steps(model.program)))
    assert str(all_wide.graph) == str(model.program.graph)


def through_views(x):
    grid = x.new_zeros(4, 6)
    early_view = grid.t()[1:]
    before = early_view.sin()
    grid[:, 0] = x[:, 1]
    grid[1:3, 2:].add_(x[:2, :4])
    grid.view(2, 12).chunk(3, 1)[1].mul_(3)
    grid.permute(1, 0).unbind(1)[3].fill_(2)
    return before, early_view.sin(), grid + x


def through_a_cast_that_does_nothing(x):
    doubled = x * 2
    F.dropout(doubled.float().type_as(x), training=False)[0] += 5
    return doubled + 1


def to_a_copy(x):
    doubled = x * 2
    narrow = doubled.half()
    narrow[0] += 5
    doubled.t().reshape(-1)[:3] = 7
    return doubled + 1, narrow


def to_an_input(x):
    x[0] += x[1].sin()
    return x.cos()


def inside_a_region(x):
    doubled = x * 2
    before = doubled.sin()
    with torch.no_grad():
        doubled[0].add_(x[1].cos())
    return before + doubled.sin()


def to_the_result_of_a_region(x):
    keep = x > -1
    with torch.no_grad():
        weights = keep.float()
    before = weights.sin()
    weights[0] = 5
    return before + weights.sin()


def in_a_loop(x):
    def body(count, total):
        return count + 1, (total @ x.T @ x).tanh()

    return torch._higher_order_ops.while_loop(lambda count, _: count < 2, body, (torch.tensor(0), x / 3))[1] * 2


def of_other_types(x):
    spectrum = torch.fft.rfft(x * 2).abs() + (x + 1).double().sum().float()
    return spectrum, (x * 0 + 1).view(torch.int32), x.softmax(1, dtype=torch.float32), (x * 2)[x.exp() > 1e-3]


@pytest.mark.parametrize(
    "body",
    [
        through_views,
        through_a_cast_that_does_nothing,
        to_a_copy,
        to_an_input,
        inside_a_region,
        to_the_result_of_a_region,
        in_a_loop,
        of_other_types,
    ],
)
def test_writes_and_types_are_kept(body):
    x = torch.rand(4, 6)
    assert_the_same_model(export(body, x.clone()), x)


def test_bfloat16_and_a_half_precision_export():
    net = nn.Sequential(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.LayerNorm(6)).eval()
    x = torch.rand(2, 4, 6)
    assert_the_same_model(torch.export.export(net, (x,)), x, half=torch.bfloat16, within=0.2)
    halved = torch.export.export(net.half(), (x.half(),))
    assert_the_same_model(halved, x.half(), within=0.05)
    assert str(typed(halved, torch.float16, set())[0].graph) == str(halved.graph)


def test_a_norm_in_training_keeps_its_statistics():
    x = torch.rand(2, 4, 6)
    assert_the_same_model(torch.export.export(nn.Sequential(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4)), (x,)), x)


def test_a_comparison_gets_one_type_where_the_half_precision_is_another():
    x = torch.rand(4, 6).half()
    assert_the_same_model(export(lambda x: torch.isclose(x + 1, x), x), x, half=torch.bfloat16)


def test_a_write_to_an_input_is_no_step_as_its_type_is_fixed():
    program = export(lambda x: x.add_(1).sin().mul_(torch.tensor(2.0)), torch.rand(4))
    assert [step.name for step in filter(rounds, steps(program))] == ["sin", "mul_"]


def test_a_wide_step_gets_its_values_unrounded():
    program = export(lambda x: (x * 1e3).square().mean().sqrt() / 1e3, x := torch.rand(64).half())
    assert results(program, x)[0].isinf()
    (actual, _) = results(typed(program, torch.float16, set(steps(program)))[0], x)
    torch.testing.assert_close(actual, x.float().square().mean().sqrt().half())


def test_the_models_own_autocast_gives_way_to_the_casts():
    def body(x):
        with torch.autocast("cpu", torch.float16):
            return (x @ x.T).float()

    program = export(body, x := torch.rand(4, 6) * 900)
    assert results(program, x)[0].isinf().any()
    torch.testing.assert_close(results(typed(program, torch.float16, set(steps(program)))[0], x)[0], x @ x.T)


def test_what_is_no_step_still_gets_the_types_that_autocast_gave_it():
    def body(x):
        with torch.autocast("cpu", torch.bfloat16):
            return torch.fft.rfft(x @ x.T).real

    program = export(body, x := torch.rand(4, 6))
    actual = typed(program, torch.float16, set())[0].module()(x)
    torch.testing.assert_close(actual, body(x), atol=0.05, rtol=0)


def test_it_reaches_into_branches_and_keeps_names_lines_and_sizes():
    def body(x):
        return torch.cond(x.sum() > 0, lambda y: y @ y.T @ y, lambda y: y.sin(), (x,))

    program = export(body, torch.rand(4, 6), dynamic=({0: torch.export.Dim("rows", max=9)},))
    written, origins = typed(program, torch.float16, set())
    products = list(filter(is_product, nodes.walk(written.graph_module)))
    assert list(map(nodes.dtype, products)) == [torch.float16] * 2
    assert [node.name for node in products] == [origins[node].name for node in products]
    assert list(map(nodes.source, products)) == [nodes.source(origins[node]) for node in products]
    assert dynamic_dimensions(reloaded(written)) == dynamic_dimensions(reloaded(program))
