import dataclasses
import functools
import inspect

import pytest
import torch

import splitcheck
from splitcheck import api
from splitcheck.core.reasons import CATALOGUE
from splitcheck.toolchain.install.upstream import converters_for, upstream
from splitcheck.toolchain.patches.converters import converters_replaced
from tests.support.archives import labelled_cuda
from tests.support.models import MODELS, Thumbnailer, export
from tests.support.refusals import REFUSALS
from tests.support.running import audit_without_advice


def reasons(report, index=0):
    return [reason for fallback in report.models[0].results[index].fallbacks for reason in fallback.reasons]


@pytest.mark.parametrize(
    ("name", "stock", "default", "all_"),
    [
        ("thumbnailer", "antialias-off uint8-cast uint8-select", "", ""),
        ("six_taps", "antialias-off", "", ""),
        ("seven_taps", "antialias-off", "antialias-taps", ""),
        ("scaled", "antialias-off", "antialias-taps", ""),
        ("corners", "antialias-off", "", ""),
        ("upscale", "antialias-off", "antialias-upscale", ""),
        ("bicubic", "antialias-off", "antialias-bicubic", ""),
        ("plain_bicubic", "", "", ""),
        ("half", "antialias-off", "antialias-dtype", ""),
        ("double", "antialias-dtype antialias-off", "antialias-dtype", "antialias-dtype"),
        ("dynamic_batch", "antialias-off", "", ""),
        ("dynamic_width", "antialias-dynamic antialias-off", "antialias-dynamic", "antialias-dynamic"),
        ("from_int64", "uint8-cast", "", ""),
        ("from_int8", *["uint8-cast-source"] * 3),
        ("uint8_sum", "uint8-cast uint8-math", "uint8-math", "uint8-math"),
        ("cast_in_branch", "uint8-cast", "", ""),
        ("many_cuts", *["no-converter"] * 3),
        ("rank_9", *["rank"] * 3),
        ("fourier", *["complex no-converter"] * 3),
        ("dynamic_diagonal", *["dynamic-shape"] * 3),
    ],
)
def test_codes_by_policy(name, stock, default, all_, audited):
    found = [" ".join(sorted({reason.code for reason in reasons(audited(name), index)})) for index in range(4)]
    assert found == [stock, stock, default, all_]


def test_no_model_has_an_unknown_reason(audited):
    codes = {reason.code for name in MODELS for index in range(4) for reason in reasons(audited(name), index)}
    assert codes <= set(CATALOGUE) - {"unknown"}


def test_a_reason_has_its_numbers(audited):
    assert [reason.message for reason in reasons(audited("seven_taps"), 2)] == [
        "height 720 → 224 reads 7 pixels per output pixel; the limit is 6"
    ]


def test_a_fallback_names_its_source_shapes_and_cures(audited):
    resize = audited("thumbnailer").models[0].results[0].fallbacks[1]
    lines, first = inspect.getsourcelines(Thumbnailer.forward)
    assert resize.source.file == inspect.getfile(Thumbnailer)
    assert resize.source.line == first + 2
    assert resize.source.text == lines[2].strip()
    assert str(resize.inputs[0]) == "float32[1, 3, 24, 32]"
    assert str(resize.outputs[0]) == "float32[1, 3, 20, 26]"
    assert resize.cured_by == ("default", "all")


@pytest.mark.parametrize(
    "settings",
    [{"torch_executed_ops": ["aten.convolution"]}, {"torch_executed_modules": ["torch.nn.modules.conv.Conv2d"]}],
)
def test_an_excluded_layer_is_traced_to_the_users_line_not_torchs(settings, pt2):
    (fallback,) = (
        audit_without_advice(pt2("thumbnailer"), "default", min_block_size=1, settings=settings)
        .models[0]
        .results[0]
        .fallbacks
    )
    assert [reason.code for reason in fallback.reasons] == ["excluded"]
    assert fallback.module == "conv"
    assert "self.conv(" in fallback.source.text


@pytest.mark.slow
def test_a_fallback_at_the_end_of_a_long_chain():
    program = export(lambda x: functools.reduce(lambda value, _: value.sin(), range(600), x).lgamma(), torch.rand(2))
    assert [reason.code for reason in reasons(audit_without_advice(program, "stock"))] == ["no-converter"]


def test_data_dependent(pt2):
    report = audit_without_advice(
        pt2("nonzero"), "stock", min_block_size=1, settings={"fallback_data_dependent_ops": True}
    )
    assert [reason.code for reason in reasons(report)] == ["data-dependent"]


def test_a_real_move_to_the_cpu_is_seen():
    with torch._subclasses.FakeTensorMode():
        x = torch.empty(4, device="cuda:0")
    report = audit_without_advice(
        export(lambda x: ((x + 1).cpu() * 2).to(x.device).relu(), x), "stock", min_block_size=1
    )
    assert report.models[0].results[0].engines == 2
    assert {reason.code for reason in reasons(report)} == {"device-transfer"}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_refusal_says_what_to_change(name):
    case = REFUSALS[name]
    settings = {"min_block_size": 1, **case.settings}
    found = reasons(api._run(case.program(), {"policies": "stock", "settings": settings, "advice": "none"}))
    assert any(case.says in each.message for each in found)


def with_validator(validator):
    target = torch.ops.aten.sin.default
    return converters_replaced(target, [dataclasses.replace(converters_for(target)[0], capability_validator=validator)])


def test_a_silent_validator_is_explained_by_the_part_that_failed(pt2):
    def narrow_only(node, settings):
        width = node.meta["val"].shape[0]
        return settings is not None and width < 3

    with with_validator(narrow_only):
        (found,) = reasons(audit_without_advice(pt2("whole"), "stock", min_block_size=1))
    assert found.code == "converter-refused"
    assert found.message == "narrow_only needs `width < 3`, and here width is 4"


def test_a_validator_that_throws_is_an_error_at_its_node(pt2):
    with (
        with_validator(lambda *_: 1 / 0),
        pytest.raises(splitcheck.SplitcheckError, match=r"aten.sin.default failed on node sin .*ZeroDivision"),
    ):
        audit_without_advice(pt2("whole"))


def test_a_lowering_pass_that_throws_is_an_error_at_its_stage(pt2, monkeypatch):
    def broken_pass(module, settings):
        raise RuntimeError("no good")

    manager = upstream("dynamo.lowering.passes._aten_lowering_pass").ATEN_POST_LOWERING_PASSES
    monkeypatch.setattr(manager, "passes", [*manager.passes, broken_pass])
    with pytest.raises(splitcheck.SplitcheckError, match="failed in broken_pass: RuntimeError: no good"):
        audit_without_advice(pt2("whole"))


def test_only_a_fused_resize_that_feeds_a_rounding_gets_the_caution(audited, pt2, tmp_path):
    stock, _, default, _ = (
        audit_without_advice(labelled_cuda(pt2("thumbnailer"), tmp_path / "cuda.pt2")).models[0].results
    )
    assert stock.cautions == ()
    assert [caution.code for caution in default.cautions] == ["resize-feeds-rounding"]
    assert audited("six_taps").models[0].results[2].cautions == ()
