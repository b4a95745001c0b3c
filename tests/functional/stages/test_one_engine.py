"""`fix --precision float16` gives one engine that agrees, for each kind of trouble."""

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from torch.export import Dim

import splitcheck
from splitcheck.graph import nodes
from splitcheck.report import Counts
from splitcheck.stages.fix.rules import roi_align
from tests.support.models import export
from tests.support.verifying import seeded

pytest.importorskip("tensorrt_rtx")
BATCH = {0: Dim("batch", max=4)}


class Net(nn.Module):
    def __init__(self, body, **members):
        super().__init__()
        self.body = body
        for name, member in members.items():
            if isinstance(member, nn.Module):
                self.add_module(name, member)
            else:
                self.register_buffer(name, member)

    def forward(self, *inputs):
        return self.body(self, *inputs)


def net(body, *inputs, dynamic=None, **members):
    return torch.export.export(Net(body, **members).eval(), inputs, dynamic_shapes=(dynamic,) if dynamic else None)


def one_engine(program, precision="float16", **how):
    """With no device, `fix` would lower the unmoved file as well."""
    fixed = splitcheck.fix(program, precision=precision, device="cuda", min_block_size=1, **how)
    fix = fixed.report.models[0].fix
    assert fix.with_settings == Counts(1, 0)
    assert fix.verification.verdict == "agrees"
    return fix


def rules(fix):
    return {rewrite.rule for rewrite in fix.rewrites if rewrite.applied}


def test_a_write_to_a_buffer_is_kept():
    def body(m, x):
        m.history[:, 0] = m.project(x)
        return m.history.sum(1)

    program = net(body, seeded(2, 8), project=nn.Linear(8, 8), history=torch.ones(2, 3, 8))
    assert one_engine(program).half_share > 0.5


@pytest.mark.slow
def test_a_size_that_never_changes_is_written_out():
    def body(m, image):
        features = m.first(image)
        tokens = m.norm(features.flatten(2).transpose(1, 2))
        return m.last(tokens.reshape(1, *features.shape[2:], -1).permute(0, 3, 1, 2))

    sizes = dict.fromkeys([2, 3], Dim.DYNAMIC(min=16, max=64))
    program = net(
        body,
        seeded(1, 3, 20, 24),
        dynamic=(sizes,),
        first=nn.Conv2d(3, 8, 7, 4, 3),
        norm=nn.LayerNorm(8),
        last=nn.Conv2d(8, 4, 1),
    )
    assert rules(one_engine(program)) == {"constant-size"}


@pytest.mark.slow
@pytest.mark.parametrize("filler", [None, -torch.inf, torch.finfo(torch.float32).min])
def test_attention_with_a_row_that_is_wholly_masked(filler):
    def body(heads, keep):
        mask = keep & torch.ones(6, 6, dtype=torch.bool).tril()
        if filler is not None:
            mask = torch.zeros(6, 6).masked_fill(~mask, filler)
        return F.scaled_dot_product_attention(heads * 2, heads, heads, mask) + 1

    fix = one_engine(export(body, seeded(1, 2, 6, 16), torch.arange(6) > 1))
    assert rules(fix) == {"masked-rows"}
    assert fix.half_share > 0.8


@pytest.mark.slow
def test_pools_and_ranks_at_a_dynamic_batch():
    def body(x):
        rows = x.flatten(2)
        largest, at = F.adaptive_max_pool2d(x, (2, 3), return_indices=True)
        pools = F.adaptive_avg_pool1d(rows, 1), F.adaptive_avg_pool3d(x[:, None], (1, 2, 2)), largest, at
        return *pools, *rows.kthvalue(3), rows.kthvalue(27, keepdim=True).values

    assert rules(one_engine(export(body, seeded(2, 3, 4, 7), dynamic=(BATCH,)), precision=None)) == {"decomposition"}


def regions(count, batch):
    corner = torch.rand(count, 2) * 50 - 10
    return torch.cat([torch.randint(batch, (count, 1)), corner, corner + torch.rand(count, 2) ** 2 * 70], 1)


@pytest.mark.parametrize("ratio", [-1, 1, 3])
@pytest.mark.parametrize("aligned", [False, True])
def test_the_formula_for_roi_align_is_torchvisions(ratio, aligned):
    features = seeded(3, 2, 9, 13)
    rois = regions(300, 3)
    expected = torchvision.ops.roi_align(features, rois, (3, 2), 0.3, ratio, aligned)
    actual = roi_align._aligned(features, rois, 0.3, 3, 2, ratio, aligned)
    torch.testing.assert_close(actual, expected, atol=3e-5, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(("ratio", "count"), [(-1, {0: Dim("regions", max=16)}), (2, None)])
def test_roi_align_no_longer_needs_torchvision(ratio, count):
    def body(m, image, rois):
        return torchvision.ops.roi_align(m.conv(image), rois, 3, 0.25, ratio, aligned=True)

    program = net(body, seeded(2, 3, 14, 12), regions(5, 2), dynamic=(None, count), conv=nn.Conv2d(3, 8, 3))
    fixed = splitcheck.fix(program, precision="float16", device="cuda")
    fix = fixed.report.models[0].fix
    assert fix.with_settings == Counts(1, 0)
    assert fix.verification.verdict == "agrees"
    assert "hard inputs" in fix.rewrites[0].checked
    assert not any("torchvision" in nodes.op_name(node) for node in fixed.program.graph.nodes)
    assert "torchvision" not in fix.compile_call


@pytest.mark.slow
@pytest.mark.parametrize(("has_mask", "batch"), [(False, None), (True, BATCH)])
def test_deform_conv2d_with_every_option(has_mask, batch):
    def body(m, x, offset, mask):
        return m.conv(x, offset, mask if has_mask else None)

    conv = torchvision.ops.DeformConv2d(8, 6, (3, 2), (2, 1), (1, 2), (1, 2), groups=2, bias=has_mask)
    inputs = seeded(2, 8, 9, 7), seeded(2, 48, 5, 9) * 2, torch.rand(2, 24, 5, 9)
    fix = one_engine(net(body, *inputs, dynamic=(batch, batch, batch), conv=conv), precision=None)
    assert rules(fix) == {"deform-conv"}
    assert "hard inputs" in fix.rewrites[0].checked


@pytest.mark.parametrize("precision", [None, "float16"])
def test_rotary_positions_beside_an_input_that_is_no_tensor(precision):
    def body(m, x, mask, heads):
        pairs = torch.view_as_complex(m.project(x).reshape(1, 6, heads, -1, 2))
        return torch.view_as_real(pairs * m.turns[:6].unsqueeze(1)).flatten(2)

    turns = torch.polar(torch.ones(9, 4), seeded(9, 4))
    fix = one_engine(net(body, seeded(1, 6, 16), None, 2, project=nn.Linear(16, 16), turns=turns), precision)
    assert rules(fix) == {"real-arithmetic"}
    assert fix.before is None


def log_mel(m, audio):
    power = torch.stft(audio, 64, 32, window=m.window, return_complex=True).abs() ** 2
    return m.conv((m.filters @ power).clamp(min=1e-10).log10())


def front_end():
    audio = seeded(1, 640)
    return net(log_mel, audio, window=torch.hann_window(64), filters=torch.rand(8, 33) / 50, conv=nn.Conv1d(8, 512, 9))


@pytest.mark.slow
def test_one_recipe_serves_loud_and_quiet_sound_and_silence():
    clips = [seeded(1, 640), seeded(1, 640) / 1e4, torch.zeros(1, 640)]
    fix = one_engine(front_end(), allow="stft", inputs=clips)
    assert rules(fix) >= {"stft", "real-arithmetic"}
    assert fix.settings["disable_tf32"] is True
    assert fix.half_share > 0.8


@pytest.mark.slow
def test_a_spectrum_that_stays_in_pytorch_costs_the_rest_no_precision():
    fix = splitcheck.fix(front_end(), precision="float16", min_block_size=1).report.models[0].fix
    assert fix.verification.verdict == "agrees"
    assert fix.half_share > 0.8


@pytest.mark.slow
def test_a_product_that_makes_positions_is_widened_and_the_rest_is_not():
    def body(m, image, homography):
        moved = m.pixels @ homography.T
        grid = moved[..., :2] / moved[..., 2:] / 63.5 - 1
        return F.conv2d(F.grid_sample(image, grid[None], align_corners=True), m.kernel)

    pixels = torch.cartesian_prod(torch.arange(128.0), torch.arange(128.0), torch.ones(1)).view(128, 128, 3)
    homography = torch.tensor([[0.9, 0.1, 4], [-0.05, 1.1, -3], [1e-4, 2e-4, 1]])
    program = net(body, seeded(1, 3, 128, 128), homography, pixels=pixels, kernel=seeded(16, 3, 3, 3))
    fix = one_engine(program)
    assert "matmul" in fix.in_float32[0].ops
    assert fix.half_share > 0.9


class RootMeanSquare(nn.Module):
    def forward(self, x):
        return x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()


def test_like_layers_are_named_as_one():
    layers = [nn.ModuleDict({"norm": RootMeanSquare(), "linear": nn.Linear(64, 64)}) for _ in range(3)]

    def body(m, x):
        for layer in m.layers:
            x = layer["linear"](layer["norm"](x)).pow(2) * 500
        return x

    fix = one_engine(net(body, seeded(4, 64) * 400, layers=nn.ModuleList(layers)))
    assert [(kept.module, kept.module_class) for kept in fix.in_float32] == [("layers.*.norm", "RootMeanSquare")]
    assert fix.half_share > 0.9
