"""The cache, as the command line uses it."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys

import pytest
import torch

import splitcheck
from splitcheck.core.attempts import Attempt
from splitcheck.runner import cache
from splitcheck.runner.request import make_requests
from splitcheck.toolchain.install.locate import locate
from tests.support.models import export


@pytest.mark.slow
def test_a_second_run_imports_no_torch_and_is_gated_afresh(tmp_path, pt2):
    """The first run of a batch imports torch once for all its workers, which must not change the key."""
    shutil.copytree(locate().package.parent, tmp_path / locate().package.parent.name)
    script = """import atexit, sys
from splitcheck.runner import run
from splitcheck.cli.main import main
if "--max-engines" in sys.argv:
    run.run_in_workers = None
    atexit.register(lambda: "torch" in sys.modules and __import__("os")._exit(9))
main()"""
    env = os.environ | {"SPLITCHECK_NO_CACHE": "0", "SPLITCHECK_CACHE_DIR": str(tmp_path)}
    models = [pt2("thumbnailer"), pt2("whole")]
    command = [sys.executable, "-c", script, *models, "--min-block-size", "1", "--format", "json"]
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
