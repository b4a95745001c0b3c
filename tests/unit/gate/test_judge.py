"""What each check comes to, in the gate and in `diff`."""

from dataclasses import replace

import pytest

from splitcheck.gate.baseline import Baseline
from splitcheck.gate.diff import diff
from splitcheck.gate.inputs import input_regressions
from splitcheck.gate.judge import judge
from splitcheck.gate.limits import Limits
from splitcheck.render.formats import SUFFIXES, renderer
from splitcheck.report import (
    Build,
    Complaint,
    Conversion,
    Counts,
    Fix,
    Input,
    ModelReport,
    Report,
    Result,
    Segment,
    Shipping,
    SizeRange,
    Toolchain,
    Verification,
)

TOOLCHAIN = Toolchain("2.14.1", "2.15.0")
SOUND = Result("stock", False, 1, 0, (Segment("tensorrt", 9),), (), conversion=Conversion("TensorRT-RTX"))
AGREES = Verification("agrees")
DIFFERS = Verification("differs", "outputs", "aten.pow", message="it overflows")
UNCHECKED = Verification("unchecked", message="there is a plugin")
SAVED = Shipping("saved", "works", "the file loads")
RECIPE = Fix("fixed.pt2", Counts(1, 0), Counts(1, 0), (), verification=AGREES)
LIMIT = {"max_engines": 1}


def frozen(*dimensions):
    return tuple(Complaint("var", "aten.var", f"lowering fixes {name} at 12") for name in dimensions)


def model(**fields):
    own = {name: fields.pop(name) for name in ("unreliable", "narrowed", "fix", "precision") if name in fields}
    return ModelReport("model.pt2", results=(replace(SOUND, **fields),), toolchain=TOOLCHAIN, inputs=(), **own)


def report(of, **limits):
    return Report(toolchain=TOOLCHAIN, models=(replace(of, gate=judge(of, Limits(**limits), ["stock"])),))


@pytest.mark.parametrize(
    ("found", "limits", "rules", "exit_code"),
    [
        (model(), {}, [], 0),
        (model(compile_error="no"), {}, [], 0),
        (model(compile_error="no"), LIMIT, ["compile"], 1),
        (model(conversion=Conversion(None)), LIMIT, [], 0),
        (model(conversion=Conversion(None)), {"require_conversion": True}, ["conversion"], 1),
        (model(verification=AGREES), {}, [], 0),
        (model(verification=DIFFERS), {}, ["verify"], 1),
        (model(verification=UNCHECKED), {}, ["verify-unchecked"], 3),
        (model(verification=UNCHECKED), {"require_verify": True}, ["verify"], 1),
        (model(builds=(Build(True), Build(False))), {}, ["build"], 1),
        (model(builds=(Build(False, unchecked=True),)), {}, ["build-unchecked"], 3),
        (model(builds=(Build(False, unchecked=True),)), {"require_build": True}, ["build"], 1),
        (model(shipping=(replace(SAVED, verdict="fails"),)), {}, ["ship"], 1),
        (model(shipping=(replace(SAVED, verdict="unchecked"),)), {}, ["ship-unchecked"], 3),
        (model(narrowed=frozen("x:1")), {}, [], 0),
        (model(narrowed=frozen("x:1"), shipping=(SAVED,)), {}, ["dimension"], 1),
        (model(unreliable="why"), {}, [], 0),
        (model(unreliable="why"), LIMIT, ["unreliable"], 1),
        (model(unreliable="why", verification=AGREES), {}, ["unreliable"], 1),
        (model(unreliable="why", builds=(Build(True),)), {}, ["unreliable"], 1),
        (model(unreliable="why", fix=replace(RECIPE, precision="float16")), {}, ["unreliable"], 1),
        (model(fix=replace(RECIPE, verification=DIFFERS)), {}, [], 0),
        (model(fix=replace(RECIPE, verification=DIFFERS, precision="float16")), {}, ["verify"], 1),
        (model(fix=replace(RECIPE, verification=DIFFERS, shipping=(SAVED,))), {}, ["verify"], 1),
        (model(fix=replace(RECIPE, verification=UNCHECKED, shipping=(SAVED,))), {}, ["verify-unchecked"], 3),
        (model(fix=replace(RECIPE, shipping=(SAVED,)), compile_error="only before the rewrite"), {}, [], 0),
    ],
)
def test_the_judge(found, limits, rules, exit_code):
    judged = report(found, **limits)
    assert [violation.rule for violation in judged.models[0].gate.violations] == rules
    assert judged.exit_code == exit_code


@pytest.mark.parametrize(
    ("old", "new", "rules"),
    [
        (model(verification=AGREES), model(verification=UNCHECKED), ["verify"]),
        (model(verification=DIFFERS), model(verification=DIFFERS), []),
        (model(), model(verification=DIFFERS), []),
        (model(), model(compile_error="no"), ["compile"]),
        (model(builds=(Build(True),)), model(builds=(Build(False),)), ["build"]),
        (model(shipping=(SAVED,)), model(shipping=(replace(SAVED, verdict="fails"),)), ["ship"]),
        (model(narrowed=frozen("x:1")), model(narrowed=frozen("x:1")), []),
        (model(narrowed=frozen("x:1")), model(narrowed=frozen("x:1", "x:2")), ["dimension"]),
        (model(unreliable="why"), model(), ["unreliable"]),
    ],
)
def test_diff(old, new, rules):
    gate = diff(report(old), report(new), [], Limits()).models[0].gate
    assert [violation.rule for violation in gate.violations] == rules


def frames(lowest, highest, name="frames", dtype="uint8", position=0, **more):
    return Input(name, dtype, (SizeRange(lowest, highest, **more),), position)


MASK = frames(1, 8, "mask", position=1)
TIED_MASK = frames(1, 8, "mask", position=1, tied_to="frames:0")


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ([frames(1, 32)], [frames(2, 2)], "frames:0 takes only 2; in it it takes 1 to 32"),
        ([frames(1, None)], [frames(1, 99)], "takes 1 to 99"),
        ([frames(1, 32)], [frames(4, 64)], "takes 4 to 64"),
        ([frames(32, 96)], [frames(32, 96, step=32)], "in steps of 32"),
        ([frames(1, 8)], [frames(1, 8, dtype="float32")], "is float32"),
        ([frames(1, 8)], [frames(1, 8, position=None)], "by keyword"),
        ([frames(1, 8), MASK], [frames(1, 8)], "mask is gone"),
        ([frames(1, 8)], [frames(1, 8), MASK], "mask is new"),
        ([frames(1, 8), MASK], [frames(1, 8), TIED_MASK], "tied to frames:0"),
        ([frames(1, 9, dtype="int")], [Input("frames", "int", position=0, value="3")], "fixed at 3"),
    ],
)
def test_a_call_that_no_longer_fits_is_a_regression(old, new, says):
    (found,) = input_regressions(old, new, "it")
    assert says in found


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([frames(2, 2)], [frames(1, 32)]),
        ([frames(64, 64)], [frames(32, None, step=32)]),
        ([frames(1, 8), TIED_MASK], [frames(1, 8), MASK]),
        ([frames(2, 2), frames(2, 2, "mask", position=1)], [frames(1, 8), TIED_MASK]),
    ],
)
def test_taking_more_is_no_regression(old, new):
    assert list(input_regressions(old, new, "it")) == []


@pytest.mark.parametrize("name", sorted(SUFFIXES.keys() - {"json"}))
def test_the_gates_line_names_shipping_and_the_precision(name):
    passed = report(model(verification=AGREES, shipping=(SAVED,), precision="float16"), **LIMIT)
    text = " ".join(renderer(name)(passed).split())
    assert "Compiled in float16. Checked: partition, conversion, values, shipping as saved." in text


@pytest.mark.parametrize("name", ["terminal", "markdown", "html", "github"])
def test_a_summary_says_why_a_model_failed(name):
    failed = report(model(verification=DIFFERS), max_engines=0)
    assert "FAILED (verify, max-engines)" in renderer(name)(replace(failed, models=failed.models * 2))


@pytest.mark.parametrize(("share", "exit_code"), [(0.95, 0), (0.9, 0), (0.89, 1), (0.0, 1), (None, 1)])
def test_the_least_share_in_half_precision(share, exit_code):
    assert report(model(half_share=share), min_half_share=0.9).exit_code == exit_code


@pytest.mark.parametrize(
    ("before", "after", "exit_code"), [(0.99, 0.9, 0), (0.99, 0.88, 1), (0.99, 0.0, 1), (0.0, 0.0, 0), (None, 0.0, 0)]
)
def test_a_diff_and_a_baseline_fail_where_that_share_falls_by_a_tenth(before, after, exit_code, tmp_path):
    old, new = (model(half_share=share) for share in (before, after))
    assert diff(report(old), report(new), [], Limits()).exit_code == exit_code
    baseline = Baseline(tmp_path / "baseline.json", may_be_new=True)
    baseline.record(old, ["stock"])
    baseline.save()
    violations, _ = Baseline(baseline.path, may_be_new=False).compare(new, ["stock"], [], "")
    assert len(violations) == exit_code
