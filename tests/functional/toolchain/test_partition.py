"""The audit against Torch-TensorRT's own compile()."""

from contextlib import nullcontext

import pytest
import torch
import torchvision
from torch._subclasses.fake_tensor import FakeTensorMode
from torchvision.transforms import v2

import splitcheck
from splitcheck import api
from splitcheck.core.policies import NAMED
from splitcheck.report import Counts
from splitcheck.toolchain.install.upstream import converter_registry, converter_utils, upstream
from splitcheck.toolchain.patches import complex_passes, no_gpu, probe, resize_rule, uint8_rule
from splitcheck.toolchain.patches.policy import applied
from tests.support.archives import labelled_cuda
from tests.support.models import MODELS, RotaryDecoder, export, module, pixels
from tests.support.reference import audited_partition, compiled_partition
from tests.support.running import audit_without_advice

RULED = ["thumbnailer", "six_taps", "seven_taps", "bicubic", "from_int8", "uint8_sum", "cast_in_branch"]


def only(report):
    (result,) = report.models[0].results
    return result


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.xdist_group("audited")
def test_stock_matches_compile(name, pt2, audited):
    if name == "keywords":
        assert "<class 'str'>" in audited(name).models[0].results[0].compile_error
        with pytest.raises(ValueError, match="<class 'str'>"):
            compiled_partition(pt2(name))
        return
    with no_gpu.folding_on_host() if name == "filled" else nullcontext():  # empty_like is lowered onto the GPU
        assert audited_partition(audited(name).models[0].results[0]) == compiled_partition(pt2(name), min_block_size=1)


@pytest.mark.parametrize("name", RULED)
@pytest.mark.xdist_group("audited")
def test_policies_match_compile_under_the_same_policy(name, pt2, audited):
    for result in audited(name).models[0].results[2:]:
        assert audited_partition(result) == compiled_partition(pt2(name), result.policy, min_block_size=1)


@pytest.mark.parametrize("name", ["thumbnailer", "side_by_side", "rank_9", "six_taps"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"use_fast_partitioner": False},
        {"use_fast_partitioner": False, "min_block_size": 1},
        {"convert_antialiased_resize": True, "min_block_size": 2},
    ],
    ids=str,
)
def test_settings_match_compile(name, settings, pt2):
    assert audited_partition(only(audit_without_advice(pt2(name), "stock", settings=settings))) == compiled_partition(
        pt2(name), **settings
    )


def test_all_is_what_ships_with_the_setting_on(pt2, audited):
    result = audited("bicubic").models[0].results[3]
    assert audited_partition(result) == compiled_partition(
        pt2("bicubic"), convert_antialiased_resize=True, min_block_size=1
    )
    assert not result.emulated


def test_a_graph_under_the_block_size_gets_no_engine(pt2):
    """The dry run would show one."""
    result = only(audit_without_advice(pt2("six_taps"), "all", settings={"require_full_compilation": True}))
    assert result.counts == Counts(0, 1)
    assert {reason.code for fallback in result.fallbacks for reason in fallback.reasons} == {"small-block"}
    assert compiled_partition(pt2("six_taps"), "all", require_full_compilation=True)[0] == 0


@pytest.mark.parametrize(("name", "raises"), [("whole", False), ("thumbnailer", True)])
def test_require_full_compilation(name, raises, pt2):
    result = only(audit_without_advice(pt2(name), "stock", settings={"require_full_compilation": True}))
    assert bool(result.compile_error) == raises
    if raises:
        with pytest.raises(AssertionError, match="require_full_compilation"):
            compiled_partition(pt2(name), require_full_compilation=True)
    else:
        assert audited_partition(result) == compiled_partition(pt2(name), require_full_compilation=True)


def test_a_cache_write_outside_an_engine_is_a_compile_error(pt2, audited):
    assert audited("cache").models[0].results[0].compile_error is None
    assert "KV cache" in only(audit_without_advice(pt2("cache"), "stock", min_block_size=50)).compile_error
    with pytest.raises(RuntimeError, match="KV-cache"):
        compiled_partition(pt2("cache"), min_block_size=50)


@pytest.fixture
def decoder(tmp_path):
    program = module(RotaryDecoder(), torch.rand(5, 8), torch.rand(1, 2, 1, 4), torch.tensor([3]))
    torch.export.save(program, cpu := tmp_path / "cpu.pt2")
    return cpu, labelled_cuda(cpu, tmp_path / "cuda.pt2")


def test_a_cache_that_the_complex_pass_renames_is_a_compile_error(decoder):
    cpu, cuda = decoder
    on_cpu, on_cuda = (only(audit_without_advice(path, "stock", min_block_size=1)) for path in (cpu, cuda))
    assert "renames the KV cache" in on_cpu.compile_error == on_cuda.compile_error
    assert "export on the GPU" in on_cpu.fallbacks[0].reasons[0].message
    assert on_cuda.counts == Counts(1, 0)
    with pytest.raises(RuntimeError, match="KV-cache"):
        compiled_partition(cpu, min_block_size=1)
    legacy = only(audit_without_advice(cpu, "stock", min_block_size=1, settings={"use_complex_decomposition": False}))
    assert legacy.compile_error is None
    assert audited_partition(legacy) == compiled_partition(cpu, min_block_size=1, use_complex_decomposition=False)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_a_complex_pass_that_fails_for_want_of_a_gpu_is_not_passed_over(tmp_path, monkeypatch):
    program = export(lambda x: torch.view_as_complex(x + torch.rand(4, 2)).square().real, torch.rand(4, 2))
    torch.export.save(program, cpu := tmp_path / "cpu.pt2")
    cuda = labelled_cuda(cpu, tmp_path / "cuda.pt2")
    assert only(audit_without_advice(cuda, "stock")).counts == only(audit_without_advice(cpu, "stock")).counts
    monkeypatch.setattr(complex_passes, "detect_fake_mode", lambda _: None)
    with pytest.raises(splitcheck.SplitcheckError, match="needs a GPU"):
        audit_without_advice(cuda)


def test_figures_of_a_split(audited):
    stock, off, default, _ = audited("thumbnailer").models[0].results
    assert [(segment.runs_in, segment.ops) for segment in stock.segments] == [
        ("pytorch", 1),
        ("tensorrt", 1),
        ("pytorch", 1),
        ("tensorrt", 2),
        ("pytorch", 1),
        ("tensorrt", 4),
    ]
    assert stock.engine_share == 0.7
    assert stock.crossing_bytes == 3 * 24 * 32 * (1 + 4) + 3 * 20 * 26 * (4 + 4 + 1)
    assert stock.emulated is False
    assert off.emulated is False
    assert default.emulated is True
    assert default.counts == Counts(1, 0)
    assert default.today == Counts(3, 3)
    assert default.crossing_bytes == 0


def test_the_matrix_separates_the_two_rules(pt2):
    results = audit_without_advice(pt2("thumbnailer"), "matrix", min_block_size=1).models[0].results
    assert {result.policy: (result.torch_segments, result.emulated) for result in results} == {
        "antialias=off,uint8=off": (3, False),
        "antialias=off,uint8=on": (1, True),
        "antialias=default,uint8=off": (2, True),
        "antialias=default,uint8=on": (0, True),
        "antialias=all,uint8=off": (2, False),
        "antialias=all,uint8=on": (0, True),
    }


def test_a_toolchain_that_has_the_rules_is_not_called_emulated(pt2):
    """With these patches, the toolchain has the uint8 rules, whatever its version says."""
    with applied(NAMED["all"]):
        off, default = splitcheck.audit(pt2("from_int64"), ["off", "default"], min_block_size=1).models[0].results
    assert default.counts == Counts(1, 0)
    assert default.emulated is False
    assert off.counts == Counts(2, 1)
    assert off.emulated is True


def test_an_audit_leaves_nothing_behind():
    def state():
        table = converter_registry().DYNAMO_ATEN_CONVERTERS
        interpreter = upstream("dynamo.conversion._TRTInterpreter")
        patched = (
            converter_utils().makes_uint8_tensor,
            interpreter.UINT8_DATA_MOVEMENT_OPS,
            torch.cuda.mem_get_info,
            FakeTensorMode.dispatch,
        )
        return {target: list(entries) for target, entries in table.items()}, patched, str(program.graph)

    program = MODELS["thumbnailer"]()
    before = state()
    splitcheck.audit(program, "matrix")
    with pytest.raises(ZeroDivisionError), splitcheck.policy("default"):
        _ = 1 / 0
    assert state() == before


def test_policy_blocks_may_overlap_and_the_newest_applies():
    def takes(size):
        return probe.is_taken(probe.one_node(resize_rule.RESIZES[0], (1, 1, 8, 8), torch.float32, size, False))

    def rules():
        return uint8_rule.toolchain_has_cast(), takes([4, 4]), takes([16, 16])

    first = splitcheck.policy("default")
    second = splitcheck.policy("all")
    first.__enter__()
    assert rules() == (True, True, False)
    second.__enter__()
    assert rules() == (True, True, True)
    first.__exit__(None, None, None)
    assert rules() == (True, True, True)
    second.__exit__(None, None, None)
    assert rules() == (False, False, False)


def test_a_patch_whose_target_has_moved_fails_loudly(pt2, monkeypatch):
    monkeypatch.delattr(
        upstream("dynamo.lowering.passes.complex_decomposition_adapter"), "_offloaded_constants_on_device"
    )
    with pytest.raises(splitcheck.SplitcheckError, match=r"relies on .*_offloaded_constants_on_device"):
        audit_without_advice(pt2("whole"))


def test_a_renamed_kv_cache_key_fails_loudly(pt2, monkeypatch):
    lift = upstream("dynamo._compiler").lift_mutated_buffers

    def renaming(*args):
        module, buffers = lift(*args)
        module.meta["_kv_bindings"] = module.meta.pop("_predicted_kv_bindings")
        return module, buffers

    monkeypatch.setattr(upstream("dynamo._compiler"), "lift_mutated_buffers", renaming)
    with pytest.raises(splitcheck.SplitcheckError, match=r"relies on .*_predicted_kv_bindings"):
        audit_without_advice(pt2("cache"))


def test_plugins_of_a_standard_install_count_as_present():
    program = export(lambda x, at: x.index_put((at,), x[:2], accumulate=True), torch.rand(4), torch.tensor([1, 2]))
    assert only(audit_without_advice(program, "stock", min_block_size=1)).counts == Counts(1, 0)


def resnet_behind_resize():
    return torch.nn.Sequential(
        v2.Resize(256), v2.CenterCrop(224), v2.ToDtype(torch.float32, scale=True), torchvision.models.resnet18()
    )


@pytest.mark.slow
def test_resnet_on_uint8_frames_fuses_under_default():
    with FakeTensorMode(allow_non_fake_inputs=True), torch.device("cuda:0"):
        net = resnet_behind_resize().requires_grad_(False)
        frames = torch.empty(1, 3, 480, 640, dtype=torch.uint8)
    report = api._run(module(net, frames), {"policies": ["stock", "default"], "advice": "none"})
    stock, default = report.models[0].results
    assert stock.counts.cuts > 0
    assert default.counts == Counts(1, 0)


def test_torchvision_on_the_cpu_picks_an_integer_resize_and_is_told_so():
    result = only(audit_without_advice(module(v2.Resize(24), pixels(1, 3, 48, 64)), "all", min_block_size=1))
    assert any("export on the GPU" in reason.message for fallback in result.fallbacks for reason in fallback.reasons)


def test_audit_refuses_what_it_cannot_take(tmp_path):
    with pytest.raises(splitcheck.UsageError, match="export"):
        splitcheck.audit(torch.nn.ReLU())
    with pytest.raises(splitcheck.SplitcheckError, match="Cannot open"):
        splitcheck.audit(tmp_path / "missing.pt2")
    with pytest.raises(splitcheck.UsageError, match="6 policies"), splitcheck.policy("matrix"):
        pass
