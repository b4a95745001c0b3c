"""An operator is found wherever it runs, under any of its names, and a name that can match nothing is an error."""

import json
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._higher_order_ops import while_loop

from tests.support.models import export
from tests.support.refusals import in_place

QUICK = ("--min-block-size", 1, "--policy", "stock", "--advice", "none")


def save(step, path="model.pt2"):
    torch.export.save(export(lambda x: step(x * 2) + 1, torch.rand(1, 1, 2, 4000)), path)
    return path


def in_branch(step):
    return lambda x: torch.cond(x.sum() > 0, lambda y: step(y + 1), lambda y: y + 1, (x,))


def in_loop(step):
    return lambda x: while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, step(y + 1)), (x.new_zeros(()), x))[1]


def in_no_grad(step):
    return torch.no_grad()(step)


def in_autocast(step):
    return torch.autocast("cpu", enabled=False)(step)


def zeroed(x):
    in_place(y := x.sin())
    return y


def resized(x):
    return x + F.interpolate(x, (1, 1), mode="bilinear", antialias=True)


LEFT_IN_PYTORCH = {
    "aten.lgamma": lambda x: x.lgamma(),
    "aten.digamma_": lambda x: x.sin().digamma_(),
    "aten.sort": lambda x: x.sort()[0],
    "aten.argsort": lambda x: x.argsort().float(),
    "aten.to": lambda x: x.to(torch.uint8).float(),
    "aten._upsample_bilinear2d_aa.vec": resized,
    "refusals.in_place": zeroed,
}


@pytest.mark.slow
@settings(max_examples=12)
@given(
    st.sampled_from(list(LEFT_IN_PYTORCH)),
    st.lists(st.sampled_from([in_branch, in_loop]), max_size=2),
    st.sampled_from([lambda step: step, in_no_grad, in_autocast]),
)
def test_denying_any_operator_left_in_pytorch_at_any_depth_fails_the_gate(cli, name, holders, region):
    step = region(LEFT_IN_PYTORCH[name]) if not holders else LEFT_IN_PYTORCH[name]
    for holder in holders:
        step = holder(step)
    run = cli(save(step), *QUICK, "--deny-op", name, "--format", "json")
    assert run.code == 1
    assert {violation["rule"] for violation in run.model["gate"]["violations"]} == {"deny-op"}


@pytest.mark.parametrize("region", [in_no_grad, in_autocast])
def test_the_name_in_the_file_is_found_inside_a_region(region, cli):
    run = cli(save(region(LEFT_IN_PYTORCH["aten.argsort"])), *QUICK, "--deny-op", "aten.argsort")
    assert run.code == 1
    assert "aten.sort.default in PyTorch (converter-refused), written as aten.argsort" in run.words


@pytest.mark.parametrize(
    ("gate", "code"),
    [
        ("--deny-op aten.add", 1),  # supported, but its branch runs in PyTorch
        ("--deny-op aten.mul --deny-op aten.sort", 0),
        ("--deny-op aten.lgamma --waive aten.lgamma=known", 0),
        ("--deny-op aten.lgamma --waive higher_order.cond=known", 1),
        ("--deny no-converter --waive higher_order.cond=known", 0),
    ],
)
def test_gates_on_a_branch(gate, code, cli):
    run = cli(save(in_branch(torch.lgamma)), *QUICK, *gate.split())
    assert run.code == code
    assert "matches nothing" not in run.words


def test_a_wrapped_custom_operator_has_no_converter(cli):
    run = cli(save(zeroed), *QUICK, "--deny", "no-converter")
    assert run.code == 1
    assert "found no-converter on refusals.in_place.default, inside" in run.words


@pytest.mark.parametrize(
    ("typed", "says"),
    [
        ("--deny-op atn.lgamma", "mean 'aten.lgamma'"),
        ("--deny-op atn.sort", "mean 'aten.sort'"),
        ("--deny-op torch.sort", "mean 'aten.sort'"),
        ("--deny-op sort.default", "mean 'aten.sort'"),
        ("--deny-op torch.nn.functional.relu", "mean 'aten.relu'"),
        ("--deny-op aten.lgamma.defalt", "mean 'aten.lgamma'"),
        ("--deny-op torchvison.nms", "does not exist"),
        ("--deny-op torchvision.nmss", "does not exist"),
        ("--deny-op vendor.", "does not exist"),
        ("--set torch_executed_ops=torch.relu", "mean 'aten.relu'"),
        ("--set torch_executed_ops=atn.relu.default", "mean 'aten.relu'"),
    ],
)
def test_a_name_that_can_match_nothing(typed, says, pt2, cli):
    run = cli(pt2("many_cuts"), *typed.split())
    assert run.code == 2
    assert says in run.err


def test_an_operator_that_the_model_lacks_may_be_denied(pt2, cli):
    names = "torchvision.nms,higher_order.cond,_operator.add,vendor.softmax"
    run = cli(pt2("whole"), *QUICK, "--deny-op", names, "--format", "json")
    assert run.code == 0
    assert [note.split()[2] for note in run.model["notes"]] == ["vendor.softmax,"]


def test_commas_separate_names_in_yaml_too(pt2, cli):
    Path("a.yaml").write_text(f"models:\n- path: {pt2('many_cuts')}\n  gate:\n    deny_ops: aten.sort, aten.lgamma")
    assert cli("batch", "a.yaml", *QUICK).code == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("after", "says"),
    [
        (lambda x: x.lgamma().digamma(), "new cause, no-converter on aten.digamma"),
        (lambda x: x.lgamma().lgamma(), "aten.lgamma.default 1 → 2"),
    ],
)
def test_a_baseline_sees_inside_branches(after, says, cli):
    command = (save(in_branch(torch.lgamma)), *QUICK, "--baseline", "baseline.json")
    assert cli(*command, "--update-baseline").code == 0
    assert cli(*command).code == 0
    save(in_branch(after))
    run = cli(*command)
    assert run.code == 1
    assert says in run.words


@pytest.mark.slow
def test_a_baseline_with_no_record_of_branches_passes_and_says_so(cli):
    command = (save(in_branch(zeroed)), *QUICK, "--baseline", "baseline.json")
    cli(*command, "--update-baseline")
    stored = json.loads(Path("baseline.json").read_text())
    del stored["models"]["model.pt2"]["stock"]["inner_ops"], stored["models"]["model.pt2"]["stock"]["inner_causes"]
    Path("baseline.json").write_text(json.dumps(stored))
    run = cli(*command)
    assert run.code == 0
    assert "inside branches and wrappers is unchecked" in run.words
