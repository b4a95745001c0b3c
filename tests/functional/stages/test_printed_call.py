"""The call that `fix` prints is the call that was checked, and it runs as it stands."""

import json
import math
import zipfile
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from torch.export import Dim

import splitcheck
from benchmarks import zoo
from splitcheck.core.releases import LAST_PATCH, NEWEST
from splitcheck.core.stored_recipe import MEMBER, read_recipe
from splitcheck.report import Counts
from splitcheck.toolchain.call.code import Invocation, as_text
from tests.support.archives import labelled_cuda
from tests.support.models import export, module
from tests.support.pasted import fixed_and_pasted
from tests.support.reference import largest_batch
from tests.support.running import audit_without_advice
from tests.support.verifying import seeded

pytest.importorskip("tensorrt_rtx")
OLDEST = next(iter(LAST_PATCH.values()))
QUICK_ZOO = ("mel_front_end", "gpt2", "vit_half")
"""Those that take under 15 seconds, and need no `zoo` extra. `python -m benchmarks.printed_calls` takes them all."""


class InverseOrder(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x, order):
        inverse = torch.empty_like(order)
        inverse[order] = torch.arange(8)
        return self.linear(x)[inverse].relu() * 2


class WeightInPyTorch(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 4)
        self.scale = nn.Parameter(torch.rand(4))

    def forward(self, x):
        return self.first(torch.igamma(self.scale, self.first(x).abs()))


class Normalised(nn.Module):
    """Its squares overflow in float16."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(32, 32)

    def forward(self, x):
        return self.linear(x / x.pow(2).mean(-1, keepdim=True).sqrt())


def convolutions():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 1), nn.ReLU(), nn.Conv2d(4, 2, 1)).eval()


def derived_sizes():
    sizes = {2: 4 * Dim("rows", min=2, max=8), 3: 4 * Dim("columns", min=2, max=8)}
    return torch.export.export(convolutions(), (seeded(1, 3, 16, 12),), dynamic_shapes=(sizes,))


def permuted_sample():
    return module(convolutions(), seeded(1, 8, 8, 3).permute(0, 3, 1, 2)[..., ::2])


def saved(program, name="model.pt2"):
    torch.export.save(program, name)
    return name


@pytest.mark.slow
@pytest.mark.parametrize("release", [OLDEST, NEWEST])
def test_the_script_runs_in_a_new_process_and_gives_the_partition_that_was_checked(release, tmp_path):
    """vit_half returns an output class of transformers, which the script must import."""
    programs = {name: zoo.exported(name) for name in QUICK_ZOO}
    programs |= {"derived": derived_sizes(), "it's \U0001f680 permuted": permuted_sample()}
    found = fixed_and_pasted(release, [saved(program, tmp_path / f"{name}.pt2") for name, program in programs.items()])
    assert [outcome["script"] for outcome in found] == [outcome["checked"] for outcome in found]
    assert [outcome["script"] for outcome in found] == [[1, 0]] * len(programs)


@pytest.mark.parametrize(
    "value", [math.inf, -math.inf, "a\"b'\\\n\U0001f680", {"a\\.\\d+$"}, set(), (1,), [None, 1e-7]]
)
def test_python_reads_each_printed_value_back(value):
    assert eval(as_text(Invocation("dict", kwargs={"value": value}))) == {"value": value}


@pytest.mark.slow
def test_a_cpu_kernels_guard_ends_the_batch_and_moving_is_the_first_way_out(cli):
    net = nn.Sequential(*list(torchvision.models.resnet18().children())[:5]).eval()
    path = saved(torch.export.export(net, (seeded(2, 3, 64, 64),), dynamic_shapes=({0: Dim("batch", min=1, max=32)},)))
    if largest_batch(path) == 32:
        pytest.skip("this torch's CPU convolution has no guard on the batch")
    gate = ("--max-engines", 1, "--policy", "stock", "--advice", "none", "--format", "json")
    as_it_is = cli(path, *gate)
    assert as_it_is.code == 1
    assert "at most 15" in as_it_is.model["narrowed"][0]["message"]
    assert "move_to_device_pass" in as_it_is.model["ways_out"][0]["type_this"]
    moved = cli(path, *gate, "--device", "cuda")
    assert moved.code == 0
    assert moved.model["device"] == "cuda"


@pytest.mark.parametrize(("device", "is_moved"), [(None, True), ("cpu", False)])
def test_the_call_moves_a_cpu_export_unless_told_not_to(device, is_moved):
    fix = splitcheck.fix(export(torch.sin, seeded(4)), device=device).report.models[0].fix
    assert ("move_to_device_pass" in fix.compile_call) == is_moved


def test_the_call_names_the_gpu_of_the_export(pt2, tmp_path):
    fixed = splitcheck.fix(labelled_cuda(pt2("whole"), tmp_path / "second.pt2", index=1))
    call = fixed.report.models[0].fix.compile_call
    assert "torch_tensorrt.Device(gpu_id=1)" in call
    assert "move_to_device_pass" not in call
    assert fixed.settings["device"] == "cuda:1"


def test_lowering_that_mixes_devices_is_cured_by_moving(cli):
    path = saved(module(InverseOrder(), seeded(8, 4), torch.randperm(8)))
    refused = cli(path, "--min-block-size", 1)
    assert refused.code == 3
    assert "which gives 1 engine" in refused.words
    assert "--device cuda" in refused.words
    assert audit_without_advice(path, "stock", min_block_size=1, device="cuda").models[0].results[0].counts == Counts(
        1, 0
    )


def test_a_weight_that_would_stay_on_the_cpu_is_named():
    program = module(WeightInPyTorch(), seeded(2, 4))
    (as_it_is,) = audit_without_advice(program, "stock", min_block_size=1).models
    (caution,) = as_it_is.results[0].cautions
    assert caution.code == "weight-left-on-cpu"
    assert caution.message.startswith("The weight scale ")
    assert len(as_it_is.ways_out) == 1
    assert audit_without_advice(program, "stock", min_block_size=1, device="cuda").models[0].results[0].cautions == ()


@pytest.mark.slow
def test_a_step_with_no_cuda_kernel_keeps_the_program_on_the_cpu():
    def shrink(frame):
        return F.interpolate(frame, (8, 8), mode="bilinear", antialias=True).float().sin() * 2

    program = export(shrink, torch.randint(256, (1, 3, 20, 20), dtype=torch.uint8))
    assert splitcheck.fix(program, min_block_size=1).report.models[0].device is None
    assert splitcheck.fix(program, min_block_size=1, allow="uint8-resize").report.models[0].device == "cuda"
    (forced,) = audit_without_advice(program, "stock", min_block_size=1, device="cuda").models[0].results
    assert "no CUDA kernel" in forced.compile_error


def test_a_bare_engine_has_the_range_that_was_given():
    program = torch.export.export(convolutions(), (seeded(2, 3, 8, 8),), dynamic_shapes=({0: Dim("batch", max=64)},))
    fixed = splitcheck.fix(program, ship_as="engine", ranges={"input:0": (2, 4, 12)}).report.models[0].fix
    binding = fixed.shipping[0].bindings[0]
    assert binding.min_shape[0] == 2
    assert binding.max_shape[0] == 12
    assert "max_shape=[12, 3, 8, 8]" in fixed.compile_call


@pytest.fixture(scope="module")
def with_recipe(tmp_path_factory):
    torch.manual_seed(0)
    output = tmp_path_factory.mktemp("stored") / "fixed.pt2"
    fixed = splitcheck.fix(module(Normalised(), seeded(4, 32) * 500), precision="float16", output=output)
    return output, fixed.report


def test_the_gate_command_judges_the_stored_recipe(with_recipe, cli):
    path, report = with_recipe
    fix = report.models[0].fix
    assert fix.gate_command in str(report)
    gated = cli(*fix.gate_command.split()[1:], "--format", "json")
    assert gated.code == 0
    assert gated.model["settings"] == fix.settings
    assert gated.model["precision"] == "float16"
    assert gated.model["device"] == "cuda"
    assert gated.model["gate"]["notes"] == []
    assert torch.export.load(path).module()(seeded(4, 32)).dtype == torch.float32


@pytest.mark.slow
def test_a_gate_under_other_settings_says_so(with_recipe, cli):
    path, _ = with_recipe
    in_float32 = cli("verify", path, "--policy", "stock", "--max-engines", 1, "--min-block-size", 1)
    assert in_float32.code == 0
    assert "This is not the recipe that the file holds" in in_float32.words
    assert cli("verify", path, "--policy", "stock", "--precision", "float16").code == 1


def with_member(source, recipe):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile("edited.pt2", "w") as new:
        for name in old.namelist():
            new.writestr(name, recipe if name.endswith(MEMBER) else old.read(name))
    return "edited.pt2"


@pytest.mark.parametrize(
    ("recipe", "said"),
    [
        ({"recipe_version": 1, "imports": ["antigravity"]}, "imports"),
        ({"recipe_version": 1, "settings": {"timing_cache_path": "notes.txt"}}, "names a file"),
        ({"recipe_version": 1, "settings": {"min_block_size": "many"}}, "min_block_size"),
        ({"recipe_version": 2}, "Upgrade"),
        ([], "cannot be used"),
    ],
)
def test_a_stored_recipe_is_untrusted(with_recipe, cli, recipe, said):
    run = cli(with_member(with_recipe[0], json.dumps(recipe)), "--recipe")
    assert run.code == 2
    assert said in run.words


def test_a_file_with_no_recipe_is_wrong_usage(cli, pt2):
    assert read_recipe(pt2("thumbnailer")) is None
    run = cli(pt2("thumbnailer"), "--recipe")
    assert run.code == 2
    assert "holds no recipe" in run.words


def test_a_script_replaces_only_a_script_of_ours(cli):
    Path("train.py").write_text("print('mine')\n")
    path = saved(permuted_sample())
    assert cli("fix", path, "--output", "fixed.pt2", "--script", "train.py").code == 2
    assert Path("train.py").read_text() == "print('mine')\n"
    assert not Path("fixed.pt2").exists()


@pytest.mark.slow
def test_the_fixed_file_is_one_engine_where_it_is_not_moved_too():
    def body(frames):
        return F.adaptive_avg_pool2d(frames.permute(0, 3, 1, 2).relu(), 1).flatten(1) * 2

    program = export(body, seeded(2, 6, 6, 3), dynamic=({0: Dim("batch", max=8)},))
    assert audit_without_advice(program, "stock", min_block_size=1).models[0].results[0].torch_segments == 1
    fixed = splitcheck.fix(program, min_block_size=1).program
    assert audit_without_advice(fixed, "stock", min_block_size=1).models[0].results[0].counts == Counts(1, 0)
