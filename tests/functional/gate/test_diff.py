"""`splitcheck diff`, baselines that use the same comparison, and what each cut costs."""

import json
from pathlib import Path

import pytest
import torch

import splitcheck
from splitcheck.render.formats import SUFFIXES
from tests.support.models import Function, export
from tests.support.running import audit_without_advice

BLOCK_1 = ("--min-block-size", 1)


def before(x):
    small = x.sum(0) + 1
    return small.lgamma() + 1


def renamed(x):
    tiny = x.mean(0) * 2
    return tiny.lgamma() + 1


def added(x):
    small = x.sum(0) + 1
    early = small.lgamma() * 3
    return early.lgamma() + 1


def added_first(x):
    x = (x * 2).lgamma()
    small = x.sum(0) + 1
    return small.lgamma() + 1


def moved(x):
    small = x + 1
    return small.lgamma().sum(0) + 1


def in_a_branch(x):
    small = torch.cond(x.sum() > 0, lambda y: y.digamma(), lambda y: y + 1, (x,)).sum(0) + 1
    return small.lgamma() + 1


def removed(x):
    return x.sum(0) + 1


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sides")
    for body in (before, renamed, added, added_first, moved, in_a_branch, removed):
        program = torch.export.export(Function(body), (torch.rand(64, 8),), strict=True)  # for the lines of `body`
        torch.export.save(program, folder / f"{body.__name__}.pt2")
    return lambda body: folder / f"{body.__name__}.pt2"


def against_baseline(cli, saved, body, *flags, edit=lambda text: text):
    Path("model.pt2").write_bytes(saved(before).read_bytes())
    cli("model.pt2", *BLOCK_1, "--baseline", "baseline.json", "--update-baseline")
    Path("baseline.json").write_text(edit(Path("baseline.json").read_text()))
    Path("model.pt2").write_bytes(saved(body).read_bytes())
    return cli("model.pt2", *BLOCK_1, "--baseline", "baseline.json", *flags)


@pytest.mark.parametrize(
    ("body", "kinds", "code"),
    [(renamed, [], 0), (added, ["added"], 1), (moved, ["moved"], 0), (removed, ["removed"], 0)],
)
def test_what_changed(body, kinds, code, saved, cli):
    run = cli("diff", saved(before), saved(body), *BLOCK_1, "--format", "json")
    assert [change["kind"] for change in run.model["results"][0]["diff"]["changes"]] == kinds
    assert run.code == code


@pytest.mark.slow
def test_a_report_serves_as_a_side_in_every_format(saved, cli):
    for body in (before, added):
        cli(saved(body), *BLOCK_1, "--output", f"{body.__name__}.json")
    for name in SUFFIXES:
        run = cli("diff", "before.json", "added.json", "--format", name)
        assert run.code == 1
        assert "added" in run.out.replace("added.pt2", "")
        assert "test_diff.py" in run.out.replace("\\", "")
    assert cli("diff", saved(added), "before.json", *BLOCK_1).code == 0
    assert cli("diff", "before.json", "added.json", "--policy", "matrix").code == 2
    assert cli("diff", "before.json", "missing.pt2").code == cli("diff", "missing.json", "added.json").code == 3


@pytest.mark.slow
def test_a_fleet_is_paired_by_path(saved, cli):
    cli(saved(before), saved(added), *BLOCK_1, "--output", "old.json")
    cli(saved(added), saved(moved), *BLOCK_1, "--output", "new.json")
    run = cli("diff", "old.json", "new.json", "--format", "json")
    assert [model["gate"]["passed"] for model in run.json["models"]] == [True, False]
    assert "before.pt2" in run.json["models"][-1]["gate"]["notes"][-1]


@pytest.mark.slow
def test_in_python(saved):
    old = audit_without_advice(saved(before), min_block_size=1)
    splitcheck.diff(old, export(renamed, torch.rand(64, 8)), min_block_size=1).raise_for_gate()
    with pytest.raises(AssertionError, match="added"):
        splitcheck.diff(old, saved(added), min_block_size=1).raise_for_gate()


@pytest.mark.slow
def test_a_new_failure_to_convert_is_worse():
    good, bad = (export(torch.sqrt, sample) for sample in (torch.rand(4), torch.arange(4)))
    assert [splitcheck.diff(*sides, min_block_size=1).exit_code for sides in ((good, bad), (bad, bad))] == [1, 0]


@pytest.mark.slow
@pytest.mark.parametrize(("body", "line"), [(added_first, "(x * 2).lgamma()"), (in_a_branch, "y.digamma()")])
def test_one_regression_is_one_finding_at_the_new_line(body, line, saved, cli):
    run = against_baseline(cli, saved, body, "--format", "json", "--format", "terminal=report.txt")
    (violation,) = run.model["gate"]["violations"]
    assert line in violation["source"]["text"]
    assert [fallback["known"] for fallback in run.model["results"][0]["fallbacks"]] == [False, True]
    assert [Path("report.txt").read_text().count(mark) for mark in ("  new: ", "  known: ")] == [1, 1]


@pytest.mark.slow
def test_so_it_is_against_a_baseline_that_records_no_sites(saved, cli):
    run = against_baseline(cli, saved, added, "--format", "json", edit=lambda text: text.replace('"sites"', '"other"'))
    assert [violation["source"]["text"] for violation in run.model["gate"]["violations"]] == [
        "return early.lgamma() + 1"
    ]


@pytest.mark.slow
def test_a_baseline_notes_a_cut_that_grew_and_a_limit_fails_it(saved, cli):
    run = against_baseline(cli, saved, moved)
    assert run.code == 0
    assert "64 times as much" in run.words
    assert "line" not in json.dumps(json.loads(Path("baseline.json").read_text())["models"])
    assert [cli("model.pt2", *BLOCK_1, "--max-crossing-bytes", most).code for most in (4096, 4095)] == [0, 1]


def test_an_unknown_size_fails_the_limit():
    program = export(lambda x: x[x > 0].lgamma() + 1, torch.rand(4))
    gate = audit_without_advice(program, min_block_size=1, gate={"max_crossing_bytes": 10**9}).models[0].gate
    assert "depends on the data" in gate.violations[0].message


def test_causes_are_in_the_order_of_their_bytes_and_the_edge_is_told_from_the_middle():
    def body(x):
        small = x[0].lgamma() + 1
        large = (x + small).digamma()
        return (large.sum(0) + 1).i0()

    report = audit_without_advice(export(body, torch.rand(64, 8)), "stock", min_block_size=1)
    found = [(fallback.crossing_bytes, fallback.at_edge) for fallback in report.models[0].results[0].fallbacks]
    assert found == [(64, False), (4096, False), (32, True)]
    text = str(report)
    assert (
        text.index("4.1 kB crosses in the middle")
        < text.index("64 B crosses")
        < text.index("32 B crosses at the model's edge")
    )


def test_a_skip_connection_crosses_because_of_the_cut_that_it_passes():
    def body(x):
        skip = x + 1
        return (skip.sum(0).lgamma() + skip).relu()

    (result,) = audit_without_advice(export(body, torch.rand(64, 8)), "stock", min_block_size=1).models[0].results
    assert result.fallbacks[0].crossing_bytes == result.crossing_bytes == 2048 + 32 + 32


@pytest.mark.slow
def test_a_narrower_range_fails_diff_and_a_baseline(cli):
    ranged = ({0: torch.export.Dim("batch", min=1, max=8)},)
    torch.export.save(export(torch.sin, torch.rand(2, 4), dynamic=ranged), "model.pt2")
    torch.export.save(export(torch.sin, torch.rand(2, 4)), "fixed_batch.pt2")
    run = cli("diff", "model.pt2", "fixed_batch.pt2", *BLOCK_1)
    assert run.code == 1
    assert "inputs_0:0 takes only 2; in the old side it takes 1 to 8" in run.words
    assert cli("diff", "fixed_batch.pt2", "model.pt2", *BLOCK_1).code == 0
    gate = ("model.pt2", *BLOCK_1, "--baseline", "baseline.json")
    assert cli(*gate, "--update-baseline").code == 0
    assert cli(*gate).code == 0
    assert cli(*gate, "--range", "inputs_0:0=1,2,4").code == 1
    Path("fixed_batch.pt2").replace("model.pt2")
    assert cli(*gate).code == 1


@pytest.mark.slow
def test_the_new_side_gets_the_settings_of_the_old_report():
    old, new = (export(lambda x: (x * x).sqrt(), torch.rand(4) * scale + 1) for scale in (1, 9000))
    report = splitcheck.verify(old, "stock", precision="float16", min_block_size=1)
    (violation,) = splitcheck.diff(report, new).models[0].gate.violations
    assert violation.rule == "verify"
    assert splitcheck.diff(report, new, settings={"truncate_double": True}).exit_code == 1
    assert splitcheck.diff(report, new, precision="bfloat16").exit_code == 0


def variance(x):
    """In float16, it loses most of its digits where the mean is large."""
    return (x * x).mean(-1) - x.mean(-1).square()


@pytest.mark.slow
def test_a_file_is_checked_as_its_report_was(cli):
    ranged = ({0: torch.export.Dim("rows", min=1, max=64)},)
    torch.export.save(export(variance, torch.randn(9, 64) + 300, dynamic=ranged), "model.pt2")
    torch.export.save(export(variance, torch.randn(9, 64)), "fixed_rows.pt2")
    torch.save(torch.randn(4, 64) + 20, "sample.pt")
    asked = ("--max-relative-error", 0.9, "--inputs", "sample.pt", "--range", "inputs_0:0=2,9,16")
    half = ("--precision", "float16", "--policy", "stock", *BLOCK_1)
    assert cli("verify", "model.pt2", *half, *asked, "--output", "old.json").code == 0
    (old,) = json.loads(Path("old.json").read_text())["models"]
    run = cli("diff", "old.json", "model.pt2", "--format", "json")
    assert run.code == 0
    assert run.model["results"][0]["verification"] == old["results"][0]["verification"]
    assert cli("diff", "model.pt2", "old.json").code == 0
    assert cli("diff", "old.json", "fixed_rows.pt2").code == 1

    Path("sample.pt").rename("moved.pt")
    run = cli("diff", "old.json", "model.pt2")
    assert run.code == 3
    assert "sample.pt" in run.words
    assert cli("diff", "old.json", "model.pt2", "--inputs", "moved.pt").code == 0


@pytest.mark.parametrize("asked", [{"imports": ["code.py"]}, {"save_outputs": "out"}, {"allow_pickle": True}])
def test_a_report_runs_no_code_and_writes_no_file(asked, saved, cli):
    Path("code.py").write_text("open('out', 'w')")
    report = cli(saved(removed), "--advice", "none", "--format", "json").json
    report["models"][0]["asked"] = asked
    Path("old.json").write_text(json.dumps(report))
    assert cli("diff", "old.json", saved(removed)).code == 2
    assert not Path("out").exists()


def test_an_older_report_says_what_it_lacks_and_keeps_its_exit_code(saved, cli):
    report = cli("verify", saved(removed), *BLOCK_1, "--format", "json").json
    del report["models"][0]["asked"]
    Path("old.json").write_text(json.dumps(report))
    assert "does not record the limits" in cli("diff", "old.json", saved(removed)).words
    report["models"][0]["gate"] = {"passed": False, "violations": [{"rule": "verify-unchecked", "message": ""}]}
    Path("old.json").write_text(json.dumps(report))
    assert cli("merge", "old.json").code == 3


@pytest.mark.slow
def test_the_release_that_a_report_names_answers_for_the_model_too(saved, cli):
    assert cli(saved(removed), "--release", "2.14", "--advice", "none", "--output", "old.json").code == 0
    run = cli("diff", "old.json", saved(removed), "--format", "json")
    assert (run.code, run.model["toolchain"]["torch_tensorrt"]) == (0, "2.14.0")


def test_samples_in_memory_are_given_again():
    program, sample = export(variance, torch.rand(2, 8)), torch.rand(2, 8)
    report = splitcheck.verify(program, "stock", min_block_size=1, inputs=sample)
    assert [splitcheck.diff(report, program, inputs=given).exit_code for given in (None, sample)] == [3, 0]
