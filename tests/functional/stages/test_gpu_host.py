"""What a GPU host would lower and run. Each prediction has a twin, marked `cuda`, that holds it against a GPU."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.utils._pytree import tree_map_only

import splitcheck
from splitcheck.core.policies import STOCK
from splitcheck.errors import CompileRaises
from splitcheck.graph import nodes
from splitcheck.graph.archive.load import open_model
from splitcheck.stages.timing.variants import _without_tf32
from splitcheck.toolchain.call.compile_call import CompileCall
from splitcheck.toolchain.call.ranges import Ranges
from splitcheck.toolchain.networks.simulation.gpu_kernels import Kernels
from splitcheck.toolchain.networks.simulation.layer import Layer
from splitcheck.toolchain.partitioning.lower import lower
from splitcheck.toolchain.partitioning.partition import Partitioner, Scenario
from splitcheck.toolchain.quiet import quiet
from tests.support.archives import labelled_cuda
from tests.support.models import Cache, export, module
from tests.support.running import audit_without_advice
from tests.support.verifying import seeded, verified


def lowered(program, device=None):
    with quiet():
        return lower(CompileCall(program, Ranges(program, {}), {"min_block_size": 1}, device))


class OwnAutocast(nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.dtype = dtype
        self.project = nn.Linear(8, 8, bias=False)

    def forward(self, x):
        with torch.autocast(x.device.type, self.dtype):
            y = self.project(x)
            y = y / (y * y + 1)
        return y.float()


def as_cuda_export(net, sample, folder):
    torch.export.save(module(net, sample), folder / "cpu.pt2")
    return labelled_cuda(folder / "cpu.pt2", folder / "cuda.pt2")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_models_own_autocast_is_lowered_in_its_type(dtype, tmp_path):
    with open_model(as_cuda_export(OwnAutocast(dtype), seeded(4, 8), tmp_path)) as model:
        graph = lowered(model.program).module.graph
    assert {nodes.dtype(node) for node in graph.nodes if nodes.packet(node) is torch.ops.aten.div} == {dtype}


@pytest.mark.parametrize(("scale", "verdict"), [(1, "agrees"), (2000, "differs")])
def test_an_overflow_in_a_models_own_autocast(scale, verdict, tmp_path):
    assert verified(as_cuda_export(OwnAutocast(torch.float16), seeded(4, 8) * scale, tmp_path)).verdict == verdict


@pytest.mark.cuda
@pytest.mark.parametrize("scale", [1, 2000])
def test_a_host_with_no_gpu_judges_autocast_as_the_gpu_runs_it(scale, tmp_path):
    net = OwnAutocast(torch.float16).cuda()
    sample = seeded(4, 8).cuda() * scale
    torch.export.save(module(net, sample), tmp_path / "model.pt2")
    command = [sys.executable, "-m", "splitcheck", "verify", tmp_path / "model.pt2", "--min-block-size=1"]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    report = json.loads(subprocess.run([*command, "--format=json"], env=hidden, stdout=subprocess.PIPE).stdout)
    wide = net.project(sample)
    wide = wide / (wide * wide + 1)
    is_close = (net(sample) - wide).norm() < 0.01 * wide.norm()
    assert report["models"][0]["results"][0]["verification"]["verdict"] == ("agrees" if is_close else "differs")


class WithTable(nn.Module):
    def __init__(self, body, table):
        super().__init__()
        self.body = body
        self.register_buffer("table", table)

    def forward(self, x):
        return self.body(self.table, x)


def test_constants_are_folded_with_the_gpus_kernels():
    def resized(table, x):
        return x + F.interpolate(table, (4, 4), mode="bicubic", antialias=True)

    program = module(WithTable(resized, seeded(1, 1, 6, 6).half()), seeded(4).half())
    assert not any(map(nodes.resize_call, lowered(program, "cuda").module.graph.nodes))
    program = module(WithTable(lambda table, x: x + table @ table, torch.ones(4, 4).long()), seeded(4))
    lowered(program)
    with pytest.raises(CompileRaises, match="no CUDA kernel for int64"):
        lowered(program, "cuda")


PLACES = {
    "a weight beside an engine's result": (lambda table, x: torch.igamma(table, x.exp()) * 2, "weight"),
    "a weight beside the input": (lambda table, x: torch.igamma(table, x) * 2, None),
    "the input in two minds": (lambda table, x: torch.igamma(torch.igamma(table, x) * 2, x), "weight"),
    "a scalar": (lambda table, x: torch.igamma(table[0], x.exp()) * 2, None),
    "no weight": (lambda table, x: (x * table).lgamma() * table, None),
    "a tensor that is made on the CPU": (lambda table, x: torch.igamma(x.exp(), torch.randperm(4).lgamma()), "weight"),
    "a CPU kernel before the engine": (lambda table, x: torch.histogram(x, 4)[0] * table, None),
    "a CPU kernel after the engine": (lambda table, x: torch.histogram(x * table, 4)[0], "kernel"),
}


def placed(name):
    return module(WithTable(PLACES[name][0], seeded(4).abs()), seeded(4).abs())


def gated(name, **how):
    return audit_without_advice(placed(name), "stock", min_block_size=1, gate={"max_engines": 9}, **how)


class WithEnginesOnTheGpu(torch.fx.Interpreter):
    """Runs a lowered graph as it is compiled: an engine moves what it reads to the GPU, and nothing else moves."""

    def __init__(self, program):
        partitioner = Partitioner(lowered(program))
        super().__init__(partitioner.lowered.module)
        with quiet():
            self.in_engines = partitioner.plan(Scenario(STOCK)).ops(engine=True)

    def run_node(self, node):
        if node not in self.in_engines:
            return super().run_node(node)
        args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.cuda, self.fetch_args_kwargs_from_env(node))
        return node.target(*args, **kwargs)

    def raises_on(self, sample):
        try:
            self.run(sample)
        except (RuntimeError, NotImplementedError):
            return True
        return False


@pytest.mark.parametrize("name", PLACES)
def test_what_raises_at_the_first_call_fails_the_gate(name):
    report = gated(name)
    trouble = PLACES[name][1]
    assert report.exit_code == (1 if trouble else 0)
    if trouble:
        words = {"weight": "--device cuda", "kernel": "no CUDA kernel"}
        assert words[trouble] in report.models[0].gate.violations[0].message
    if trouble == "weight":
        assert gated(name, device="cuda").exit_code == 0


def in_a_branch(step):
    def body(table, x):
        y = x.exp()
        return torch.cond(y.sum() > 0, step, lambda _, y: y.lgamma(), (table, y))

    return module(WithTable(body, seeded(4, 4).abs()), seeded(4, 4))


def counting(table, x):
    found = torch.igamma(table, x.exp())
    table.add_(1)
    return found


@pytest.mark.parametrize(
    ("export_it", "says"),
    [
        (lambda: in_a_branch(lambda table, y: torch.igamma(table, y)), "The weight table stays on the CPU"),
        (lambda: in_a_branch(lambda _, y: (y.long() @ y.long()).float().lgamma()), "no CUDA kernel for int64"),
        (lambda: in_a_branch(lambda _, y: torch.igamma(y, y)), None),
        (lambda: module(WithTable(counting, seeded(4).abs()), seeded(4)), "stays on the CPU"),
    ],
)
def test_branches_and_state_are_placed_too(export_it, says):
    report = audit_without_advice(export_it(), "stock", min_block_size=1, gate={"max_engines": 9})
    assert report.exit_code == (1 if says else 0)
    if says:
        assert says in report.models[0].gate.violations[0].message


@pytest.mark.parametrize(("device", "code"), [(None, 1), ("cuda", 0)])
def test_an_engine_cannot_update_a_cache_on_the_cpu(device, code):
    program = module(Cache(), seeded(1, 2, 1, 4), torch.tensor([3]))
    report = audit_without_advice(program, "stock", min_block_size=1, gate={"max_engines": 9}, device=device)
    assert report.exit_code == code
    assert ("write is lost" in " ".join(str(report).split())) == bool(code)


@pytest.mark.slow
@pytest.mark.parametrize(("is_fast", "code"), [(True, 0), (False, 1)])
def test_an_older_release_moves_only_the_fast_partitioners_segments(is_fast, code):
    how = {"releases": "2.10", "settings": {"use_fast_partitioner": is_fast}, "gate": {"max_engines": 9}}
    report = splitcheck.audit(placed("a weight beside an engine's result"), "stock", min_block_size=1, **how)
    assert report.exit_code == code


@pytest.mark.slow
def test_a_huge_convolution_is_a_caution_and_fails_no_gate():
    sizes = ({0: Dim("batch", max=2**26)},)
    program = torch.export.export(nn.Conv1d(4, 4, 1), (seeded(2, 4, 16),), dynamic_shapes=sizes)
    report = splitcheck.audit(program, "stock", min_block_size=1, gate={"max_engines": 9}, releases="2.10")
    assert [caution.code for caution in report.models[0].results[0].cautions] == ["too-many-elements"]
    assert report.exit_code == 0


def test_weights_that_compile_moves_are_not_left_behind():
    assert gated("a weight beside an engine's result", settings={"offload_module_to_cpu": True}).exit_code == 0


@pytest.mark.cuda
@pytest.mark.parametrize("name", PLACES)
def test_the_first_call_raises_on_the_gpu_where_that_is_predicted(name):
    compiled = WithEnginesOnTheGpu(placed(name))
    sample = seeded(4).abs()
    assert (compiled.raises_on(sample) and compiled.raises_on(sample.cuda())) == bool(PLACES[name][1])


@torch.library.custom_op("gpu_host::own", mutates_args=())
def own(x: torch.Tensor) -> torch.Tensor:
    return x + 1


own.register_fake(torch.empty_like)


@pytest.mark.parametrize(
    ("step", "dtype", "code"),
    [
        (torch.linalg.svdvals, torch.float32, 0),
        (torch.linalg.svdvals, torch.float16, 1),
        (torch.linalg.inv, torch.float32, 0),
        (torch.lgamma, torch.float16, 0),
        (own, torch.float32, 0),
        (own, torch.float16, 3),
    ],
)
def test_a_step_in_pytorch_passes_only_with_a_cuda_kernel(step, dtype, code):
    program = export(lambda x: step(x.abs() + 3) * 2, seeded(4, 4).to(dtype))
    assert splitcheck.verify(program, "stock", min_block_size=1).exit_code == code


def loud_attention(x, level):
    """One channel is the same in every query and key, so softmax takes no notice of it."""
    loud = F.pad(x[..., 1:], (1, 0), value=level)
    return F.scaled_dot_product_attention(loud, loud, x)


class Projected(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.first = nn.Linear(16, 16)
        self.last = nn.Linear(16, 64)

    def forward(self, x):
        return self.last(self.step(self.first(x)))


@pytest.mark.parametrize(("level", "says"), [(600, "reach 90,0"), (400, "The largest float16 value is 40,0")])
def test_the_scores_inside_attention_are_watched(level, says):
    found = verified(export(lambda x: loud_attention(x, level), seeded(1, 2, 6, 16).half()))
    assert found.verdict == "agrees"
    assert any(says in note for note in found.notes)
    assert any("Caution" in note for note in found.notes) == (level == 600)


@pytest.mark.parametrize("level", [600, 100])
def test_fix_keeps_an_attention_wide_only_if_its_scores_overflow(level):
    program = module(Projected(lambda x: loud_attention(x, level)), seeded(1, 2, 6, 16))
    fixed = splitcheck.fix(program, min_block_size=1, precision="float16")
    (attention,) = filter(nodes.is_attention, fixed.program.graph.nodes)
    assert nodes.dtype(attention) == (torch.float32 if level == 600 else torch.float16)
    assert fixed.report.exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_fix_keeps_a_step_wide_that_has_no_half_kernel(dtype):
    program = module(Projected(torch.linalg.svdvals).to(dtype), seeded(2, 20, 16).to(dtype))
    report = splitcheck.fix(program, min_block_size=1, precision="float16").report
    assert (report.exit_code, report.models[0].device) == (0, "cuda")


@pytest.mark.slow
def test_fix_says_so_where_its_recipe_leaves_a_weight_behind():
    report = splitcheck.fix(placed("a weight beside an engine's result"), min_block_size=1, device="cpu").report
    assert "it fails on a GPU host" in str(report)


@pytest.mark.cuda
@pytest.mark.parametrize("level", [400, 600])
def test_scores_that_are_held_in_float16_overflow_on_the_gpu_where_that_is_predicted(level):
    x = seeded(1, 2, 6, 16).half().cuda()
    loud = F.pad(x[..., 1:], (1, 0), value=level)
    assert ((loud / 4) @ loud.mT).isinf().any() == (level == 600)
    assert loud_attention(x.float(), level).isfinite().all()


def batched():
    return torch.export.export(nn.Linear(4, 4), (seeded(2, 4),), dynamic_shapes=({0: Dim("batch", max=16)},))


def test_a_bare_engine_is_tuned_for_the_size_that_was_given():
    fixed = splitcheck.fix(batched(), min_block_size=1, ship_as="engine", ranges={"input:0": (1, 12, 16)})
    assert "opt_shape=[12, 4]" in fixed.report.models[0].fix.compile_call


@pytest.mark.slow
def test_a_save_that_would_freeze_the_sizes_fails_and_is_not_printed():
    fix = splitcheck.fix(batched(), min_block_size=1, ship_as="saved", release="2.10").report.models[0].fix
    assert fix.shipping[0].verdict == "fails"
    assert "retrace" not in fix.compile_call


def test_tf32_is_off_only_for_the_reference_values():
    before = torch.backends.cudnn.conv.fp32_precision
    with _without_tf32():
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == before == "tf32"
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.cuda
def test_the_reference_values_have_all_the_digits_of_float32():
    image = seeded(8, 64, 32, 32)
    kernel = seeded(64, 64, 3, 3, seed=1)
    exact = F.conv2d(image.double(), kernel.double())
    with _without_tf32():
        found = F.conv2d(image.cuda(), kernel.cuda()).cpu()
    assert (found - exact).norm() < 2e-5 * exact.norm()  # TF32 gives about 3e-4


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("kernels", "dtype", "flag"),
    [(Kernels.TF32, torch.float32, "allow_tf32"), (Kernels.FLOAT16_SUMS, torch.float16, "allow_fp16_accumulation")],
)
def test_a_coarse_product_on_the_gpu_errs_no_more_than_its_emulation(kernels, dtype, flag):
    left = seeded(256, 2048).to(dtype)
    right = seeded(2048, 256, seed=1).to(dtype)
    exact = left.double() @ right.double()
    plain = SimpleNamespace(name="NONE")
    layer = Layer("MATRIX_MULTIPLY", (), (), SimpleNamespace(op0=plain, op1=plain), None)
    emulated = kernels.run(lambda _, *factors: torch.matmul(*factors), layer, [left.float(), right.float()])
    setattr(torch.backends.cuda.matmul, flag, True)
    try:
        found = (left.cuda() @ right.cuda()).cpu()
    finally:
        setattr(torch.backends.cuda.matmul, flag, False)
    assert (found - exact).norm() < 3 * (emulated - exact).norm()
