"""Each rule cures a model of its own. The reference is that model in eager PyTorch, on inputs that `fix` never saw."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import splitcheck
from splitcheck.report import Counts
from splitcheck.stages.fix.rules import RULES
from tests.support import archives
from tests.support.models import export, pixels

WINDOW = torch.hann_window(12)


def shrink(x, mode="bilinear"):
    return F.interpolate(x, (5, 6), mode=mode, antialias=True)


def filled(x):
    out = torch.empty(x.shape)
    out[..., ::2] = x[..., 1::2]
    out[..., 1::2] = -x[..., ::2]
    return out


def floats(*shape):
    return lambda: (torch.randn(shape),)


def ties():
    return (torch.randint(3, (3, 9)).float(),)


def two_frames():
    return torch.randint(256, (2, 1, 3, 12, 14), dtype=torch.uint8).unbind()


def scattered():
    return torch.rand(4), torch.tensor([0, 0, 1, 3, 3, 3]), torch.rand(6) * 9


def warp():
    return torch.randn(2, 2, 3, 4, 5), torch.randn(2, 2, 3, 2, 3)


IMAGE = floats(1, 4, 9, 8)
CURES = {
    "resize": [
        (lambda x: torch.cond(x.sum() > 0, shrink, lambda y: shrink(-y, "bicubic"), (x * 2,)) + 1, IMAGE),
        (lambda x: shrink(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).view(-1), IMAGE),
    ],
    "uint8-resize": [(lambda x, y: shrink(x).float() + shrink(y, "bicubic").float() * 0.5, two_frames)],
    "stft": [
        (lambda x: torch.stft(x, 16, 4, 12, WINDOW, normalized=True, return_complex=True).abs(), floats(2, 64)),
        (lambda x: torch.stft(x, 16, center=False, onesided=False, return_complex=True).real * 2, floats(64)),
    ],
    "short-fft": [(lambda x: torch.fft.rfft2(x, norm="ortho").abs(), IMAGE), (lambda x: torch.fft.irfft(x, 5), IMAGE)],
    "fft": [(lambda x: torch.fft.fft(x).real / 20, floats(40, 256))],
    "size-remainder": [(lambda x: F.pad(x, (0, 0, 0, -x.shape[2] % 4)) * 2 + (5 - x.shape[2]) % 3, IMAGE)],
    "grid-sample": [
        (lambda x, grid: F.grid_sample(x, grid, align_corners=False), warp),
        (lambda x, grid: F.grid_sample(x, grid, "nearest", "border", align_corners=True), warp),
        (lambda x, grid: F.grid_sample(x, grid, "bilinear", "reflection", align_corners=False), warp),
    ],
    "max-with-index": [(lambda x: x.max(1)[0] + x.max(1)[1] + sum(x.min(-1, keepdim=True))[:, 0], ties)],
    "ceil-mode": [
        (lambda x: F.avg_pool2d(x, 2, ceil_mode=True), floats(1, 2, 8, 8)),
        (lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True), IMAGE),
        (lambda x: F.avg_pool1d(x[0], 3, 2, 1, ceil_mode=True, count_include_pad=False), IMAGE),
        (lambda x: F.max_pool2d(x - 9, 3, 2, ceil_mode=True), IMAGE),
    ],
    "empty": [(filled, IMAGE)],
    "bitwise": [(lambda x, y: ((x & 0x5C) ^ (~y >> 2)).float() + ((y | 3) << 3).float(), two_frames)],
    "uint8": [(lambda x, y: (x[0] * 3 - y[0]).float() + 1, two_frames)],
    "negative-index": [(lambda x, i, j: x[i, j] * 2, lambda: (torch.rand(3, 4), *torch.tensor([[1, -1], [-1, -2]])))],
    "wide-where": [(lambda i, j: torch.where(i > 3, i, j), lambda: tuple(torch.tensor([[1, 2**33 + 5], [7, 0]])))],
    "scatter-mean": [(lambda x, i, v: x.scatter_reduce(0, i, v, "mean"), scattered)],
    "variance": [(lambda x: sum(torch.std_mean(x, 2)) + x.var((0, 2), unbiased=False), IMAGE)],
    "in-place": [(lambda x: (x * 2).hypot_(x) + 1, IMAGE)],
    "cast-first": [(lambda x: (x * 2).sqrt() + 1, lambda: (torch.randint(99, (5,)),))],
    "attention-layout": [(lambda x: F.scaled_dot_product_attention(x, x, x).view(-1) + 1, IMAGE)],
    "decomposition": [
        (lambda x: F.channel_shuffle(x, 2).exp2().fmax(x).round(decimals=1), IMAGE),
        (lambda x: torch.hypot(x * 1e30, x * 2e30) / 1e30 + (x.abs() + 5).erfc().log(), IMAGE),
        (lambda x: x.cummax(1)[1] + x.logcumsumexp(1) + x.median(1, keepdim=True)[1], ties),
        (lambda x: F.group_norm(x, 2), floats(3, 8)),
        (lambda x, i, v: x.index_add(0, i, v) + torch.searchsorted(x.cumsum(0), v)[:4], scattered),
    ],
}
IN_TEST_ONE_ENGINE = {"constant-size", "roi-align", "deform-conv", "masked-rows", "real-arithmetic"}
TOLERANCE = {"uint8-resize": 2.0, "fft": 1e-4}


def exported(rule, body, make):
    """Lowering folds an `empty` of a fixed size into a constant, and harms only the variance over a dynamic one."""
    dynamic = ({2: Dim.DYNAMIC(min=2, max=16)},) if rule in ("empty", "variance", "size-remainder") else None
    return export(body, *(each.clone() for each in make()), dynamic=dynamic)


def fixed(program, device="cuda", **options):
    """With no device, `fix` would lower the unmoved file as well."""
    found = splitcheck.fix(program, device=device, min_block_size=1, **options)
    return found.report.models[0].fix, found


def test_every_rule_has_a_case_and_explains_itself(cli):
    assert set(CURES) | IN_TEST_ONE_ENGINE == set(RULES)
    assert all(" ".join(rule.cost.split()) in cli("explain", name).words for name, rule in RULES.items())
    listed = cli("explain", "rules").out
    assert all(name in listed for name in RULES)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "body", "make"),
    [pytest.param(rule, *case, id=f"{rule}-{number}") for rule in CURES for number, case in enumerate(CURES[rule])],
)
def test_a_rule_gives_one_engine_that_computes_the_same(rule, body, make, tmp_path):
    torch.manual_seed(0)
    torch.export.save(exported(rule, body, make), cpu := tmp_path / "cpu.pt2")
    fix, found = fixed(cpu, allow=[rule] if RULES[rule].needs_allow else [], output=tmp_path / "fixed.pt2")
    assert fix.after == Counts(1, 0)
    assert rule in [rewrite.rule for rewrite in fix.rewrites]
    assert all(rewrite.applied and rewrite.source for rewrite in fix.rewrites)
    inputs = make()
    torch.testing.assert_close(
        found.program.module()(*inputs), body(*inputs), atol=TOLERANCE.get(rule, 2e-5), rtol=1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["stft", "empty", "ceil-mode", "resize"])
def test_a_cuda_twin_is_cured_too_and_verifies(rule, tmp_path):
    body, make = CURES[rule][-1 if rule == "ceil-mode" else 0]
    torch.export.save(exported(rule, body, make), tmp_path / "cpu.pt2")
    cuda = archives.labelled_cuda(tmp_path / "cpu.pt2", tmp_path / "cuda.pt2")
    assert fixed(cuda, allow="stft", output=tmp_path / "fixed.pt2")[0].before.cuts
    (result,) = splitcheck.verify(tmp_path / "fixed.pt2", "stock", min_block_size=1).models[0].results
    assert result.counts == Counts(1, 0)
    assert result.verification.verdict == "agrees"


@pytest.mark.slow
def test_a_rule_that_changes_the_numbers_waits_to_be_allowed(cli):
    torch.export.save(export(lambda x: shrink(x).float() + 1, pixels(1, 3, 12, 14)), "model.pt2")
    command = ("fix", "model.pt2", "--output", "fixed.pt2", "--min-block-size", 1)
    assert "Add --allow uint8-resize" in cli(*command).words
    assert "Result: 1 engine, and it still differs" in cli(*command, "--allow", "uint8-resize").out
    run = cli(*command, "--allow", "uint8-resise")
    assert run.code == 2
    assert "Did you mean 'uint8-resize'" in run.err


def test_a_formula_that_overflows_is_caught_though_the_models_inputs_are_small(monkeypatch):
    from splitcheck.stages.fix.formulas import FORMULAS

    monkeypatch.setitem(FORMULAS, torch.ops.prims.hypot.default, lambda x, y: (x * x + y * y).sqrt())
    fix, _ = fixed(export(lambda x, y: x.hypot(y) + 1, torch.rand(9, 9), torch.rand(9, 9)))
    assert [(rewrite.applied, "not the same" in rewrite.detail) for rewrite in fix.rewrites] == [(False, True)]


@pytest.mark.parametrize(
    ("body", "shape", "options", "why"),
    [
        (lambda x: torch.isin(x[:, :4], x[0, :300]).float() + x.lgamma().sum(), (9, 300), {}, "no simpler form"),
        (lambda x: x.index_reduce(0, x.argmax(1), x, "amax") + 1, (900, 900), {}, "times as many values"),
        (lambda x: (x * 2).bernoulli() + 1, (4, 4), {}, "random"),
        (lambda x: (x * 2).exp2() + 1, (4,), {"settings": {"torch_executed_ops": ["aten.exp2"]}}, "torch_executed_ops"),
        (lambda x: (x + 1).lgamma().exp2().lgamma() + 1, (4,), {}, "does not improve"),
    ],
)
def test_what_remains_is_listed_with_why(body, shape, options, why):
    fix, _ = fixed(export(body, torch.rand(shape)), **options)
    assert any(why in rewrite.detail and rewrite.trouble for rewrite in fix.rewrites if not rewrite.applied)


@pytest.mark.slow
def test_a_dynamic_size_is_never_narrowed():
    program = export(lambda x: filled(x).cummax(0)[0] + 1, torch.rand(5, 4), dynamic=({0: Dim("rows", max=16)},))
    fix, found = fixed(program)
    assert [(rewrite.rule, rewrite.applied) for rewrite in fix.rewrites] == [("empty", True), ("decomposition", False)]
    assert torch.equal(found.program.module()(x := torch.rand(13, 4)), program.module()(x))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "shape", "dynamic", "other"),
    [
        (lambda x: F.avg_pool2d(x, 2, ceil_mode=True), (1, 1, 8, 8), {2: 2 * Dim("half", min=2, max=9)}, (1, 1, 14, 8)),
        (lambda x: F.max_pool2d(x, 3, 2, ceil_mode=True), (1, 1, 16, 8), {2: Dim.DYNAMIC}, (1, 1, 11, 8)),
        (CURES["stft"][0][0], (2, 64), {0: Dim("batch", max=8), 1: Dim("length", min=32, max=999)}, (1, 101)),
    ],
)
def test_a_rewrite_holds_at_other_sizes(body, shape, dynamic, other):
    fix, found = fixed(export(body, torch.rand(shape), dynamic=(dynamic,)), allow="stft")
    assert fix.after == Counts(1, 0)
    torch.testing.assert_close(found.program.module()(x := torch.rand(other)), body(x))


@pytest.mark.slow
def test_a_global_pool_with_the_channels_last_and_a_dynamic_batch():
    def body(frames):
        return F.adaptive_avg_pool2d(frames.permute(0, 3, 1, 2) * 2, 1).flatten(1) + 1

    fix, _ = fixed(export(body, torch.rand(2, 5, 6, 3), dynamic=({0: Dim("batch", max=8)},)))
    assert fix.before.torch_segments == 1
    assert fix.after == Counts(1, 0)
    assert fix.verification.verdict == "agrees"
