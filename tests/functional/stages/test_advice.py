import shlex

import pytest
import torch
import torch.nn.functional as F
import torchvision

import splitcheck
from tests.support.models import export, pixels
from tests.support.reference import compiled_partition


def typed(advice):
    return [step.type_this for step in advice.steps]


@pytest.mark.slow
def test_steps_are_ranked_by_the_cuts_that_they_remove(audited):
    found = audited("thumbnailer", "quick").models[0].advice
    assert [(each.steps[0].action, each.cuts_removed) for each in found[:1]] == [("rewrite the file", 5)]
    assert [(typed(each), each.cuts_removed, each.engines) for each in found[1:]] == [
        (['with splitcheck.policy("default"):'], 5, 1),
        (["convert_antialiased_resize=True"], 2, 2),
    ]


def test_steps_that_only_help_together(pt2):
    best = splitcheck.audit(pt2("double")).models[0].advice[0]
    assert typed(best) == ["convert_antialiased_resize=True", "truncate_double=True", "min_block_size=1"]
    settings = {"convert_antialiased_resize": True, "min_block_size": 1, "truncate_double": True}
    around_the_engine = {"aten._to_copy.default": 2}  # float64 in and out
    assert compiled_partition(pt2("double"), **settings) == (best.engines, around_the_engine)


def test_a_missing_converter(audited):
    (advice,) = audited("many_cuts", "quick").models[0].advice
    assert advice.steps[0].action == "write a converter for aten.lgamma.default"
    assert advice.cuts_removed == 40
    assert advice.engines == 1


def test_the_other_partitioner_is_offered_where_it_is_better():
    program = export(lambda x: (x.sin().lgamma().sin(), x.lgamma().sin()), torch.rand(4))
    fast, other = (
        splitcheck.audit(program, "stock", min_block_size=1, settings={"use_fast_partitioner": each}).models[0]
        for each in (True, False)
    )
    saved = fast.results[0].counts.cuts - other.results[0].counts.cuts
    assert [each.cuts_removed for each in fast.advice if typed(each) == ["use_fast_partitioner=False"]] == [saved]
    assert ["use_fast_partitioner=True"] not in map(typed, other.advice)


@pytest.mark.parametrize("name", ["whole", "from_int8"])
def test_no_advice_where_nothing_helps(name, audited):
    """A larger min_block_size would remove from_int8's cuts, by sending everything to PyTorch."""
    assert audited(name, "quick").models[0].advice == ()


def shrink(x):
    return F.interpolate(x, (5, 6), mode="bilinear", antialias=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "sample", "flags"),
    [
        (lambda x: sum((x * 2).max(1)) + 1, torch.rand(3, 4), ("--min-block-size", 1)),
        (lambda x: shrink(x).float() + 1, pixels(1, 3, 12, 14), ()),
        (
            lambda x: (x.double() + 1).float().exp2() + 1,
            torch.rand(4),
            ("--set", "truncate_double=true", "--min-block-size", 1),
        ),
    ],
)
def test_the_fix_command_comes_first_and_works_as_typed(body, sample, flags, cli):
    torch.export.save(export(body, sample), "my model.pt2")
    advice = cli("my model.pt2", *flags, "--format", "json").model["advice"]
    assert not any("converter" in step["action"] for each in advice for step in each["steps"])
    program, *arguments = shlex.split(advice[0]["steps"][0]["type_this"])
    assert program == "splitcheck"
    assert cli(*arguments).code == 0
    result = cli("my model.fixed.pt2", *flags, "--format", "json").model["results"][0]
    assert (
        (result["engines"], result["torch_segments"]) == (advice[0]["engines"], advice[0]["torch_segments"]) == (1, 0)
    )


def test_the_python_snippet_works_as_typed():
    scope = {"splitcheck": splitcheck, "program": export(lambda x: (x * 2).exp2() + 1, torch.rand(4))}
    exec(typed(splitcheck.audit(scope["program"], min_block_size=1).models[0].advice[0])[0], scope)
    assert splitcheck.audit(scope["fixed"], min_block_size=1).models[0].results[0].counts.cuts == 0


def test_fix_is_above_a_converter_that_would_remove_more_cuts():
    program = export(lambda x: ((x + 1).lgamma().sin().lgamma() + 1).exp2() + 1, torch.rand(4))
    advice = splitcheck.audit(program, min_block_size=1).models[0].advice
    assert advice[0].steps[0].action == "rewrite the file"
    assert advice[0].cuts_removed == 2
    assert max(each.cuts_removed for each in advice) > 2


def test_ties_go_to_the_change_that_saves_more_bytes():
    program = export(lambda x: ((x.sum(0) + 1).lgamma() + x).digamma() + 1, torch.rand(64, 4))
    alone = [each for each in splitcheck.audit(program, min_block_size=1).models[0].advice if len(each.steps) == 1]
    assert [(each.steps[0].action.split(".")[1], each.bytes_saved) for each in alone] == [
        ("digamma", 2048),
        ("lgamma", 32),
    ]


def test_fix_is_a_way_out_of_a_converters_failure():
    (result,) = splitcheck.audit(export(torch.sqrt, torch.arange(4)), "stock", min_block_size=1).models[0].results
    assert "splitcheck.fix(program" in result.conversion.ways_out[-1].type_this


@pytest.mark.parametrize(
    ("body", "inputs", "says", "never"),
    [
        (
            lambda boxes, scores: boxes[torchvision.ops.nms(boxes * 2, scores + 1, 0.5)],
            (torch.rand(9, 4), torch.rand(9)),
            "export the part that returns float32[9, 4] and float32[9]",
            "converter for",
        ),
        (lambda x: (x * 255).to(torch.uint8), (torch.rand(4),), "at the model's edge, and cheap", "splitcheck fix"),
        (
            lambda x: shrink(x).float() + 1,
            (pixels(1, 3, 12, 14),),
            "--allow uint8-resize",
            "convert_antialiased_resize=True",
        ),
    ],
)
def test_a_node_has_one_remedy(body, inputs, says, never):
    text = " ".join(str(splitcheck.audit(export(body, *inputs), min_block_size=1)).split())
    assert says in text
    assert never not in text
    assert text.count("test_advice.py:") <= 2


def test_a_setting_with_which_compile_would_raise_is_no_remedy():
    good, bad = (export(lambda x: (x * 2).sqrt() + 1, sample) for sample in (torch.rand(4), torch.arange(4)))
    assert [list(map(typed, splitcheck.audit(each).models[0].advice)) for each in (good, bad)] == [
        [["min_block_size=1"]],
        [],
    ]


def parts_of_a_spectrum(x, mask):
    """Lowering raises on the parts with torch 2.14, and on a mask of None with a later one."""
    spectrum = torch.fft.rfft(x * 2, dim=-1)
    real, imaginary = (torch.cat([spectrum.real, spectrum.imag]) + 1).chunk(2)
    return torch.fft.irfft(torch.complex(real, imaginary))


@pytest.mark.slow
def test_fix_is_named_for_a_model_that_does_not_lower_with_the_flags_that_it_needs(cli):
    torch.export.save(export(parts_of_a_spectrum, torch.rand(40, 256), None), "model.pt2")
    audit = cli("model.pt2", "--min-block-size", 1)
    assert audit.code == 3
    command = shlex.split(
        audit.words.partition("To cure it, rewrite the file, which gives 1 engine: `splitcheck ")[2].rstrip("`")
    )
    assert "Result: 1 engine, and it agrees" in cli(*command, "--device", "cuda").words
    assert "model.fixed.pt2 --allow fft`" in cli("fix", "model.pt2", "--output", "other.pt2").words


def test_fix_is_not_named_where_it_would_raise_too():
    program = export(parts_of_a_spectrum, torch.rand(2, 4096), None)
    with pytest.raises(splitcheck.SplitcheckError, match="lowering failed") as raised:
        splitcheck.audit(program)
    assert "splitcheck fix" not in str(raised.value)
