"""What users stored with a release opens whole. A folder of released/ names the commit or version that wrote it."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support import ROOT


@pytest.fixture
def stored(pt2, cli):
    shutil.copytree(ROOT / "tests/released/262d598", ".", dirs_exist_ok=True)
    for name in ("camera_encoder", "resize_small"):
        shutil.copy(ROOT / f"examples/{name}.pt2", ".")
    shutil.copy(pt2("cast_in_branch"), "branch.pt2")


def holds(new, old):
    """Whether all that is in `old` is in `new`, which may have more keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.slow
def test_the_config_and_its_baseline_still_pass(stored, cli):
    run = cli("batch", "audits.yaml", "--advice", "none", "--format", "json")
    assert run.code == 0
    assert [model["gate"]["policies"] for model in run.json["models"]] == [["stock", "default"]] * 3
    assert [waiver["matches"] for waiver in run.model["gate"]["waivers"]] == [1]


@pytest.mark.slow
def test_an_update_keeps_the_entries_that_it_did_not_audit(stored, cli):
    before = json.loads(Path("baseline.json").read_text())
    run = cli("resize_small.pt2", "--policy", "off", "--baseline", "baseline.json", "--update-baseline")
    assert "no-engine" in run.out
    after = json.loads(Path("baseline.json").read_text())
    del after["models"]["resize_small.pt2"]["off"]
    assert after == before


@pytest.mark.parametrize("names", [["report.json"], ["shard-1.json", "shard-2.json"]], ids=["report", "shards"])
def test_a_report_loses_no_value(names, stored, cli):
    run = cli("merge", *names, "--format", "json", "--format", "html=report.html", "--format", "terminal=report.txt")
    old = [model for name in names for model in json.loads(Path(name).read_text())["models"]]
    assert run.code == (0 if len(names) > 1 else 1)
    assert holds(run.json["models"], old) is True
    assert not holds(run.json["models"], [old[0] | {"path": "another.pt2"}, *old[1:]])


@pytest.mark.slow
def test_the_second_releases_files(stored, cli):
    shutil.copytree(ROOT / "tests/released/7140c57", ".", dirs_exist_ok=True)
    run = cli("batch", "audits.yaml", "--advice", "none", "--format", "json")
    assert run.code == 0
    assert [model["gate"]["policies"] for model in run.json["models"]] == [["stock", "default"]] * 2
    for name in ("checked.json", "report.json"):
        assert holds(cli("merge", name, "--format", "json").json, json.loads(Path(name).read_text()))


@pytest.mark.slow
def test_the_third_releases_files(stored, cli):
    shutil.copytree(ROOT / "tests/released/f88f951", ".", dirs_exist_ok=True)
    run = cli("batch", "audits.yaml", "--advice", "none")
    assert run.code == 0
    assert "The inputs are unchecked: the baseline does not record them" in run.words
    for name in ("fix.json", "report.json"):
        assert holds(cli("merge", name, "--format", "json").json, json.loads(Path(name).read_text()))
        assert cli("merge", name).code == 0
    assert cli("fix", "resize_small.pt2", "--output", "fixed.pt2").code == 0


@pytest.mark.slow
def test_the_first_stored_recipe_and_a_baseline_with_inputs(cli):
    shutil.copytree(ROOT / "tests/released/0.3.0", ".", dirs_exist_ok=True)
    run = cli("batch", "audits.yaml", "--advice", "none", "--format", "json")
    assert run.code == 0
    assert run.model["settings"] == {"enable_autocast": True, "autocast_low_precision_type": "float16"}
    assert run.model["device"] == "cuda"
    assert "inputs are unchecked" not in run.words
    assert holds(cli("merge", "report.json", "--format", "json").json, json.loads(Path("report.json").read_text()))


@pytest.mark.slow
def test_a_recipe_with_autocast_still_gates_and_fix_starts_from_it(cli):
    shutil.copytree(ROOT / "tests/released/ed2d3d2", ".", dirs_exist_ok=True)
    run = cli("batch", "audits.yaml", "--advice", "none", "--format", "json")
    assert run.code == 0
    assert run.model["settings"]["autocast_excluded_nodes"] == ["^norm$"]
    for name in ("fix.json", "report.json"):
        assert holds(cli("merge", name, "--format", "json").json, json.loads(Path(name).read_text()))
        assert cli("merge", name).code == 0
    run = cli("fix", "fixed.pt2", "--output", "typed.pt2", "--format", "json")
    fix = run.model["fix"]
    assert run.code == 0
    assert (fix["precision"], fix["settings"], fix["verification"]["verdict"]) == ("float16", {}, "agrees")
    assert [(kept["module"], "your settings" in kept["why"]) for kept in fix["in_float32"]] == [("norm", True)]
    assert "max_shape=[6, 16]" in fix["compile_call"]
    starts, replaces = run.model["gate"]["notes"]
    assert "starts from the recipe" in starts
    assert "--precision float16 takes the place of autocast_excluded_nodes" in replaces
