"""A fixed file is the same model, on inputs that `fix` never saw. The reference is the model in eager PyTorch."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim
from torch.utils._pytree import tree_map

import splitcheck
from splitcheck.graph import nodes
from splitcheck.stages.fix.editor import Editor, RuleAt
from splitcheck.stages.fix.forms import edit_at
from splitcheck.stages.fix.formulas import FORMULAS, complex_numbers
from splitcheck.stages.fix.hard_inputs import HardInputs
from splitcheck.stages.fix.rule import Declined
from splitcheck.stages.fix.rules import RULES, grid_sample, masked_rows, uint8, variance
from tests.support.models import export

INF = torch.inf
NAN = torch.nan
LEAST = torch.finfo(torch.float32).min
PAIRS = torch.cartesian_prod(*[torch.tensor([0.0, -0.0, 1, -2, 1e20, -1e-24, INF, NAN])] * 2).unbind(1)


def rewritten(rule, body, *inputs, folder):
    """After a save and a load."""
    torch.export.save(export(body, *tree_map(torch.ones_like, inputs)), folder / "model.pt2")
    return with_rule(rule, torch.export.load(folder / "model.pt2"))


def with_rule(rule, program):
    """Applied to the last node that it is about."""
    editor = Editor(program)
    for place in reversed(editor.places()):
        node = editor.node_at(place)
        if nodes.is_operator(node) and (edit := edit_at(node, RULES[rule])):
            assert HardInputs(is_fixing=True).check(RULES[rule], node) is None
            editor.apply(RuleAt(place, rule), edit)
            return editor.finish().program.module()
    raise AssertionError("the rule is about no node")


def attention(heads, bias):
    return F.scaled_dot_product_attention(heads, heads, heads, bias.masked_fill(bias == 7, LEAST))


def heads_joined(x, bias):
    return attention(x.unflatten(2, (2, -1)).transpose(1, 2), bias).transpose(1, 2).view(x.shape)


def written_twice(x, y):
    doubled = x * 2
    doubled.hypot_(y).copy_(x)
    return doubled + 1


JUST_OVER_ONE = torch.tensor(1 + 1e-12, dtype=torch.float64)
MASKS = torch.tensor([[-INF] * 3, [7, 7, 7], [7, -INF, 7], [LEAST / 2, 7, 7], [0.5, 7, -INF], [-1e4] * 3])
SAME = {
    "abs": ("real-arithmetic", lambda x, y: torch.complex(x, y).abs(), PAIRS),
    "angle of a product": ("real-arithmetic", lambda x, y: (torch.complex(x, y) * -1).angle(), PAIRS),
    "angle of a sum": ("real-arithmetic", lambda x, y: (torch.complex(x, y) - 3).conj().angle(), PAIRS),
    "quotient": ("real-arithmetic", lambda x, y: (torch.complex(y, x) / torch.complex(x, y)).real, PAIRS),
    "wider parts": ("real-arithmetic", lambda x, y: (torch.complex(x, y).cdouble() * x).imag, PAIRS),
    "closed rows": ("masked-rows", attention, (torch.rand(2, 1, 3, 4), MASKS.view(2, 1, 3, 3))),
    "a view of attention": ("masked-rows", heads_joined, (torch.rand(1, 3, 4), MASKS[:3])),
    "an index from the end": ("decomposition", lambda x, i: x.index_fill(0, i, 2), (torch.rand(3), torch.tensor([-3]))),
    "a wider number": ("decomposition", torch.searchsorted, (torch.arange(3.0), JUST_OVER_ONE)),
    "a wider bound": ("cast-first", torch.lt, (torch.arange(3).byte(), JUST_OVER_ONE)),
    "both zeros": ("decomposition", lambda x: 1 / x.abs(), (torch.tensor([0.0, -0.0]),)),
    "a signal of integers": ("short-fft", lambda x: torch.fft.hfft(x, 2), (torch.arange(2),)),
    "a spread of no values": ("variance", lambda x: x[x > 0].std(), (-torch.rand(3),)),
    "median": ("decomposition", lambda x: x.nanmedian(1)[0], (torch.tensor([[NAN, INF, NAN], [NAN, 2, INF]]),)),
    "pool": ("decomposition", lambda x: F.adaptive_max_pool1d(x, 1, True)[1], (torch.tensor([[NAN, 1, NAN]]),)),
    "spread": (
        "variance",
        lambda x: x.std(1),
        (torch.tensor([[1e20, 0, 3], [1e-24, 0, 0], [1000.1] * 3, [3e38, -3e38, 0]]),),
    ),
    "angle of a real bin": ("short-fft", lambda x: torch.fft.rfft(x).angle()[:, ::4], (torch.randn(32, 8),)),
    "another layout": ("decomposition", lambda x: x.unfold(0, 3, 2), (torch.arange(18.0)[1::2],)),
    "a power in place": ("in-place", lambda x: (x * 2).pow_(2), (torch.rand(3),)),
    "a mask in place": ("in-place", lambda x: (x * 3).__iand__(7), (torch.arange(9),)),
    "an alias in place": ("in-place", lambda x: (x * 2).clip_(max=1), (torch.rand(3),)),
    "an expanded part": ("real-arithmetic", lambda x: torch.complex(x, x).exp().expand(4).real, (torch.rand(1),)),
    "a write to what a write gave": ("in-place", written_twice, (torch.rand(2, 3), torch.rand(2, 3))),
}


@pytest.mark.filterwarnings("ignore:std.*degrees of freedom")
@pytest.mark.parametrize(("rule", "body", "inputs"), SAME.values(), ids=SAME)
def test_a_rewrite_is_the_same_on_hard_values(rule, body, inputs, tmp_path):
    fixed = rewritten(rule, body, *inputs, folder=tmp_path)
    torch.testing.assert_close(fixed(*inputs), body(*inputs), rtol=1e-5, atol=1e-37, equal_nan=True)


def written_after_the_read(x):
    real = x * 3
    z = torch.complex(real, x)
    F.dropout(real[0], training=False).clamp_(max=1000)
    return z.abs() + real


def written_in_a_region(x):
    pairs = x * 3
    z = torch.view_as_complex(pairs) * 2
    with torch.no_grad():
        pairs.clamp_(max=1000)
    return z.real + pairs[..., 0]


def written_beside_a_view_in_a_region(x):
    y = x * 3
    row = y[0]
    with torch.no_grad():
        diagonal = y.diagonal()
        row.clamp_(max=1000)
        return diagonal


def under_autocast(body):
    return torch.autocast("cpu", torch.bfloat16)(body)


def written_through_a_view(x):
    y = x * 3
    y.diagonal().clamp_(max=1000)
    return y


@pytest.mark.parametrize(
    ("rule", "body", "why"),
    [
        ("real-arithmetic", written_after_the_read, "in place"),
        ("real-arithmetic", written_in_a_region, "in place"),
        ("real-arithmetic", lambda x: (-torch.complex(x, x)).angle(), "negates a zero"),
        ("decomposition", written_through_a_view, "in place"),
        ("decomposition", written_beside_a_view_in_a_region, "in place"),
        ("real-arithmetic", under_autocast(lambda x: (torch.complex(x, x) @ torch.complex(x, x)).real), "autocast"),
        ("decomposition", under_autocast(lambda x: (x @ x).index_reduce(0, x[0].long(), x @ x, "prod")), "autocast"),
        ("decomposition", lambda x: F.adaptive_avg_pool1d(x, 0), "on none"),
        ("decomposition", lambda x: x.sum().index_add(0, x[0, :1].long(), x.sum()), "a single number"),
        ("decomposition", lambda x: x.sum().cummax(0)[1], "a single number"),
        ("decomposition", lambda x: torch.std_mean(x, 0, True, True)[0], "decomposition refuses"),
        ("cast-first", lambda x: x.to(torch.uint8) > -1, "wraps its number"),
    ],
)
def test_a_rule_declines_where_it_would_not_be_the_same(rule, body, why, tmp_path):
    with pytest.raises(Declined, match=why):
        rewritten(rule, body, torch.rand(2, 2), folder=tmp_path)


class Oscillator(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("phase", torch.ones(2, dtype=torch.complex64))

    def forward(self, x):
        turned = self.phase * torch.complex(x, x)
        self.phase.copy_(turned)
        return turned.abs()


def test_state_that_a_functional_graph_returns_is_no_constant():
    program = torch.export.export(Oscillator(), (torch.rand(2),)).run_decompositions({})
    with pytest.raises(Declined, match="or its state"):
        with_rule("real-arithmetic", program)


@pytest.mark.parametrize("write", [lambda x: torch.max(x, out=torch.empty(())), lambda x: torch._foreach_exp_([x * 2])])
def test_only_a_write_to_the_first_argument_becomes_a_copy(write):
    *_, node = filter(nodes.writes_in_place, export(write, torch.rand(2)).graph.nodes)
    assert RULES["in-place"].offer(node) is None


def test_a_write_with_no_like_operator_is_left():
    with pytest.raises(AssertionError, match="about no node"):
        with_rule("in-place", export(lambda x: (x * 2).fill_diagonal_(0), torch.rand(3, 3)))
    with pytest.raises(Declined, match="no such form"):
        with_rule("in-place", export(lambda x: (x * 2).polygamma_(2), torch.rand(3)))


def test_an_offer_leaves_a_size_dynamic():
    program = export(lambda x: x.byte() > x.shape[0], torch.rand(4), dynamic=({0: Dim("rows")},))
    (cast,) = (node for node in program.graph.nodes if nodes.dtype(node) == torch.uint8)
    with pytest.raises(Declined, match="needs uint8"):
        uint8.RULE.offer(cast)
    assert nodes.value(cast).shape[0].node.expr.is_Symbol


def test_hard_inputs_have_negative_indices_and_masks_that_pick_nothing(monkeypatch, tmp_path):
    monkeypatch.delitem(FORMULAS, torch.ops.aten.index_fill.int_Scalar)
    monkeypatch.setattr(variance, "_by_sums", lambda x, *_: x.std().nan_to_num(0).where(x.isfinite().all(), NAN))
    for (rule, body, inputs), why in [(SAME["an index from the end"], "-1"), (SAME["a spread of no values"], "0 in")]:
        with pytest.raises(Declined, match=why):
            rewritten(rule, body, *inputs, folder=tmp_path)


def test_hard_inputs_catch_a_fault_in_a_stretch_of_nodes(monkeypatch, tmp_path):
    monkeypatch.setitem(complex_numbers.ENDS, torch.ops.aten.abs, lambda z: (z.real**2 + z.imaginary**2).sqrt())
    monkeypatch.setattr(uint8, "_wrap", lambda editor, before, value: value)
    monkeypatch.setattr(masked_rows, "DROWNS", 0)
    for rule, body, inputs in [SAME["abs"], SAME["closed rows"]]:
        with pytest.raises(Declined, match="not the same"):
            rewritten(rule, body, *inputs, folder=tmp_path)
    with pytest.raises(Declined, match="must be exact"):
        rewritten("uint8", lambda x: (x.to(torch.uint8) * 3).float(), torch.rand(4), folder=tmp_path)


def test_only_an_index_of_an_equal_value_is_excused(monkeypatch, tmp_path):
    right = FORMULAS[torch.ops.aten.kthvalue.default]
    monkeypatch.setitem(FORMULAS, torch.ops.aten.kthvalue.default, lambda x, k: (right(x, k)[0], right(x, k + 1)[1]))
    with pytest.raises(Declined, match="the value at PyTorch's index"):
        rewritten("decomposition", lambda x: x.kthvalue(2)[1], torch.rand(4, 6), folder=tmp_path)


@pytest.mark.parametrize(("result", "is_said"), [(0, False), (1, True)])
def test_the_headline_says_where_equal_values_may_give_another_index(result, is_said):
    program = export(lambda x, y: x.relu().kthvalue(2, -1, True)[result] * y, torch.randn(8, 6), torch.randn(8, 6))
    report = splitcheck.fix(program, device="cuda", min_block_size=1).report
    (rewrite,) = report.models[0].fix.rewrites
    headline = " ".join(str(report).split()).partition("Result: ")[2].partition(". ")[0]
    assert headline.startswith("1 engine, and it agrees")
    assert ("equal values may give another index" in headline) is is_said
    assert ("equal values may give another index" in rewrite.detail) is is_said


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_a_volume_is_sampled_as_pytorch_does(mode, padding):
    grid = torch.cat([torch.randn(2, 3, 4, 5, 3) * 2, torch.randint(-12, 13, (2, 3, 4, 5, 3)) / 4], 1)
    grid[0, 0, 0, :3, 0] = torch.tensor([NAN, INF, -INF])
    for depth, aligned in itertools.product([1, 4], [False, True]):
        volume = torch.randn(2, 2, depth, 5, 8)
        volume[1, 1, 0, 0, 0] = INF
        codes = ["bilinear", "nearest"].index(mode), ["zeros", "border", "reflection"].index(padding)
        expected = F.grid_sample(volume, grid, mode, padding, aligned)
        torch.testing.assert_close(grid_sample._sampled(volume, grid, *codes, aligned), expected, equal_nan=True)


def test_a_transform_of_a_signal_that_autocast_widens_is_declined():
    def spectrum(x):
        with torch.autocast("cpu", torch.bfloat16):
            return torch.fft.rfft(x @ x).real

    with pytest.raises(Declined, match="only float32"):
        with_rule("short-fft", export(spectrum, torch.randn(8, 8)))
