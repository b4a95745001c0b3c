"""The cache, as the command line uses it."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys

import torch

import splitcheck
from splitcheck.core.attempts import Attempt
from splitcheck.runner import cache
from splitcheck.runner.request import make_requests
from splitcheck.toolchain.install.locate import locate
from tests.support.models import export


def test_a_batchs_second_run_is_served_from_the_cache(pt2, tmp_path):
    """The first run imports torch once for all its workers, which must not change the key."""
    shutil.copytree(locate().package.parent, tmp_path / locate().package.parent.name)
    code = "import sys, atexit; atexit.register(lambda: print('torch' in sys.modules))\n"
    code += "from splitcheck.cli.main import main; main()"
    command = [sys.executable, "-c", code, pt2("whole"), pt2("six_taps"), "--policy", "stock", "--advice", "none"]
    environment = os.environ | {"SPLITCHECK_NO_CACHE": "0", "SPLITCHECK_CACHE_DIR": str(tmp_path)}
    runs = [subprocess.check_output(command, env=environment, text=True) for _ in range(2)]
    assert [run.split()[-1] for run in runs] == ["True", "False"]


def test_a_second_run_imports_no_torch_and_is_gated_afresh(tmp_path, pt2):
    shutil.copytree(locate().package.parent, tmp_path / locate().package.parent.name)
    script = """import atexit, sys
from splitcheck.runner import run
from splitcheck.cli.main import main
if "--max-engines" in sys.argv:
    run.run_in_workers = None
    atexit.register(lambda: "torch" in sys.modules and __import__("os")._exit(9))
main()"""
    env = os.environ | {"SPLITCHECK_NO_CACHE": "0", "SPLITCHECK_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", script, pt2("thumbnailer"), "--min-block-size", "1", "--format", "json"]
    first, second = (
        subprocess.run(command + more, env=env, capture_output=True) for more in ([], ["--max-engines", "1"])
    )
    assert first.returncode == 0
    assert second.returncode == 1
    old, new = (json.loads(each.stdout)["models"][0] | {"gate": None} for each in (first, second))
    assert old == new
    assert (tmp_path / "results/.gitignore").read_text() == "*\n"


def test_no_cache_neither_reads_nor_writes(cli, monkeypatch, tmp_path):
    monkeypatch.delenv("SPLITCHECK_NO_CACHE")
    monkeypatch.setattr(cache, "cache_folder", lambda: tmp_path)
    torch.export.save(export(torch.sin, torch.rand(2)), "model.pt2")
    assert cli("model.pt2", "--no-cache").code == 0
    assert list(tmp_path.glob("results/*")) == []
    (request,) = make_requests("model.pt2", {})
    (audited,) = splitcheck.audit("model.pt2").models
    cache.entry_for(request.job, Attempt()).write(dataclasses.replace(audited, notes=("kept",)))
    assert "kept" in cli("model.pt2").out
    assert "kept" not in cli("model.pt2", "--no-cache").out
