import json
import os
import re
import shutil
import signal
import time
from pathlib import Path

import psutil
import pytest
import torch

from tests.support.running import started

JSON = ("--format", "json")
NO_ADVICE = ("--advice", "none")


@pytest.fixture
def fleet(pt2, cli):
    for index, name in enumerate(["thumbnailer", "whole", "six_taps", "whole", "rank_9"]):
        shutil.copy(pt2(name), f"{index}.pt2")
    Path("fleet.yaml").write_text(
        "defaults: {policies: stock, settings: {min_block_size: 1}, gate: {max_engines: 2}}\nmodels: ['*.pt2']"
    )
    return "fleet.yaml"


@pytest.mark.slow
def test_the_order_is_stable_and_shards_merge_to_the_whole(fleet, cli):
    whole = cli("batch", fleet, "--jobs", 3, *NO_ADVICE, *JSON)
    assert [model["path"] for model in whole.json["models"]] == [f"{index}.pt2" for index in range(5)]
    assert "[5/5]" in whole.err
    assert [
        cli("batch", fleet, "--shard", f"{index}/2", *NO_ADVICE, "--output", f"{index}.json").code for index in (1, 2)
    ] == [1, 0]
    merged = cli("merge", "2.json", "1.json", *JSON)
    assert merged.code == whole.code
    assert merged.out == whole.out
    assert "<testsuites" in cli("merge", "1.json", "2.json", "--format", "junit").out
    missing = cli("merge", "2.json")
    assert missing.code == 3
    assert missing.out == ""
    assert "1/2 is missing" in missing.err
    assert cli("merge", "1.json", "2.json", "2.json").code == 3
    Path("4.pt2").unlink()
    cli("batch", fleet, "--shard", "2/2", *NO_ADVICE, "--output", "2.json")
    assert "different lists" in cli("merge", "1.json", "2.json").err


@pytest.fixture
def shards(fleet, cli):
    def run(index, *options):
        cli("batch", fleet, "--shard", f"{index}/2", *NO_ADVICE, "--output", f"{index}.json", *options)

    run(1)
    run(2)
    return run


@pytest.mark.slow
def test_shards_that_were_asked_different_things_are_not_merged(shards, cli):
    for options in ("--max-engines 9", "--min-block-size 2", "--policy default", "--waive rank=x"):
        shards(1, *options.split())
        run = cli("merge", "1.json", "2.json")
        assert run.code == 3
        assert "different gates or settings" in run.err


def test_a_report_that_is_not_whole_is_not_merged(shards, cli):
    def as_released(report):
        del report["shard"]["paths"], report["models"][:2]

    whole = Path("1.json").read_text()
    for damage in (
        lambda report: report["models"].pop(0),
        lambda report: report["models"].__setitem__(0, report["models"][1]),
        lambda report: report["models"][0].pop("gate"),
        lambda report: report["models"][0]["gate"].pop("passed"),
        lambda report: report["models"][0]["gate"].update(passed=True),
        as_released,
    ):
        damage(report := json.loads(whole))
        Path("1.json").write_text(json.dumps(report))
        assert cli("merge", "1.json", "2.json").code == 3
    Path("1.json").write_text(re.sub(r'"cured_by": \[[^]]*]', '"cured_by": []', whole.replace("uint8-cast", "new-one")))
    run = cli("merge", "1.json", "2.json")
    assert run.code == 1
    assert "new-one at" in run.out
    assert "A newer splitcheck" in run.words


def test_shards_from_checkouts_in_different_folders_are_merged(fleet, cli, tmp_path):
    Path("ops.py").touch()
    Path(fleet).write_text("defaults: {imports: ops.py, inputs: x.pt, policies: stock}\nmodels: [1.pt2, 3.pt2]")
    shutil.copytree(".", tmp_path.with_name(f"{tmp_path.name}-other"))
    cli("batch", fleet, "--shard", "1/2", "--output", "1.json")
    cli("batch", f"{tmp_path}-other/{fleet}", "--shard", "2/2", "--output", "2.json")
    assert cli("merge", "1.json", "2.json").code == 0


def test_a_wrong_entry_costs_one_model_and_names_it(pt2, cli):
    wrong = {"path": str(pt2("dynamic_batch")), "model_outputs": True, "sizes": {"frames:0": 4}}
    Path("audits.yaml").write_text(json.dumps({"models": [str(pt2("whole")), wrong]}))
    run = cli("batch", "audits.yaml", *JSON)
    assert run.code == 2
    assert [bool(model["results"]) for model in run.json["models"]] == [True, False]
    assert "dynamic_batch.pt2: 'frames:0' is not a dynamic dimension" in run.err


def test_an_infinite_setting_is_valid_json(pt2, cli):
    command = (pt2("whole"), "--set", "autocast_max_output_threshold=inf", "--baseline", "base.json", *JSON)
    run = cli(*command, "--update-baseline")
    for text in (run.out, Path("base.json").read_text()):
        assert json.loads(text, parse_constant=pytest.fail)
    assert run.model["settings"] == {"autocast_max_output_threshold": "Infinity"}
    assert cli(*command).model["gate"]["notes"] == []


def test_a_shard_may_be_empty(fleet, cli):
    run = cli("batch", fleet, "--shard", "7/7", *JSON)
    assert run.code == 0
    assert run.json["models"] == []
    assert run.json["shard"]["index"] == 7


@pytest.mark.slow
def test_a_crash_a_kill_and_a_hang_each_cost_one_model(pt2, cli):
    troubles = {
        "crash": "import os; os.abort()",
        "kill": "import os; os.kill(os.getpid(), 9)",
        "hang": "import time; time.sleep(600)",
    }
    entries = []
    for name, code in troubles.items():
        Path(f"{name}.py").write_text(code)
        entries += [{"path": str(pt2("whole")), "imports": name}, {"path": str(pt2("whole"))}]
    Path("audits.yaml").write_text(json.dumps({"models": entries}))
    run = cli("batch", "audits.yaml", "--timeout", 5, "--policy", "stock", *JSON)
    errors = [model["error"] for model in run.json["models"]]
    assert run.code == 3
    assert errors[1::2] == [None] * 3
    assert "SIGABRT" in errors[0]
    assert "memory" in errors[2]
    assert "Timed out" in errors[4]


def test_one_models_imports_do_not_reach_the_next(pt2, cli):
    Path("lgamma.py").write_text(
        "import torch\nfrom torch_tensorrt.dynamo.conversion import dynamo_tensorrt_converter\n"
        "dynamo_tensorrt_converter(torch.ops.aten.lgamma.default)(lambda ctx, target, args, kwargs, name: args[0])\n"
    )
    path = str(pt2("many_cuts"))
    Path("audits.yaml").write_text(json.dumps({"models": [{"path": path, "imports": "lgamma.py"}, path]}))
    models = cli("batch", "audits.yaml", "--jobs", 1, "--min-block-size", 1, *NO_ADVICE, *JSON).json["models"]
    assert [model["results"][0]["engines"] for model in models] == [1, 21]


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_no_worker_outlives_the_command(stop, code, pt2, cli, capfd):
    Path("hang.py").write_text("import os, time\nopen(f'{os.getpid()}.started', 'w').close()\ntime.sleep(600)")
    with started(pt2("whole"), pt2("whole"), "--import", "hang", "--jobs", 2) as process:
        while len(marks := list(Path().glob("*.started"))) < 2:
            assert process.is_alive()
            time.sleep(0.1)
        workers = [psutil.Process(int(mark.stem)) for mark in marks]
        os.kill(process.pid, stop)
    assert process.exitcode == code
    assert "Traceback" not in capfd.readouterr().err
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(workers, 3)[1])


@pytest.mark.slow
def test_no_fork_once_cuda_has_started(pt2, cli, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("it forked"))
    assert cli(pt2("whole"), "--policy", "stock").code == 0
