"""A stale hit is a false pass, so each part of the key is changed in turn."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from splitcheck.core.attempts import Attempt
from splitcheck.report import ModelReport
from splitcheck.runner import cache
from splitcheck.runner.request import make_requests
from splitcheck.toolchain.install.locate import locate
from tests.support.models import export

REPORT = ModelReport("model.pt2", notes=("kept",))


@pytest.fixture
def results(cli, monkeypatch, tmp_path):
    monkeypatch.delenv("SPLITCHECK_NO_CACHE")
    monkeypatch.setattr(cache, "cache_folder", lambda: tmp_path / "cache")
    Path("model.pt2").write_bytes(b"one model")
    yield tmp_path / "cache/results"
    cache._environment.cache_clear()


def entry(attempt=None, toolchain=None, **asked):
    """As a new process would find it."""
    cache._environment.cache_clear()
    cache._code.cache_clear()
    cache._places.cache_clear()
    (request,) = make_requests("model.pt2", asked)
    job = request.job.model_copy(update={"toolchain": toolchain}) if toolchain else request.job
    return cache.entry_for(job, attempt or Attempt())


def stored(results):
    return [each for each in results.glob("*") if each.name != ".gitignore"]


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
    assert (first.returncode, second.returncode) == (0, 1)
    old, new = (json.loads(each.stdout)["models"][0] | {"gate": None} for each in (first, second))
    assert (old, (tmp_path / "results/.gitignore").read_text()) == (new, "*\n")


def test_the_content_counts_and_not_the_time_or_the_size(results):
    entry().write(REPORT)
    stat = Path("model.pt2").stat()
    Path("model.pt2").touch()
    assert entry().read() == REPORT
    Path("model.pt2").write_bytes(b"two model")
    os.utime("model.pt2", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert entry().read() is None


def test_every_part_of_a_large_file_counts(results):
    size, digests = 2**22, set()
    for at in (0, size // 2, size - 1):
        Path("model.pt2").write_bytes(bytes(at) + b"1" + bytes(size - at - 1))
        digests.add(cache._content(Path("model.pt2")))
    assert len(digests) == 3


@pytest.mark.parametrize(
    "asked",
    [
        {"policies": "default"},
        {"settings": {"min_block_size": 2}},
        {"ranges": {"x:0": "1,2,3"}},
        {"targets": "rtx"},
        {"tensorrt_version": "10.3"},
        {"gate": {"require_verify": True}},
        {"gate": {"deny_ops": "aten.sort"}},
        {"advice": "none"},
        {"seed": 1},
    ],
    ids=str,
)
def test_the_job_counts(asked, results):
    entry().write(REPORT)
    assert (entry(**asked).read(), entry(gate={"max_engines": 1}).read()) == (None, REPORT)


def test_the_inputs_file_counts(results):
    Path("inputs.pt").write_text("1")
    entry(inputs="inputs.pt").write(REPORT)
    Path("inputs.pt").write_text("2")
    assert entry(inputs="inputs.pt").read() is None


@pytest.mark.parametrize("package", ["splitcheck", "torch", "modelopt", "the toolchain"])
def test_the_code_counts(package, results, monkeypatch, tmp_path):
    (code := tmp_path / "package/inner/code.py").parent.mkdir(parents=True)
    code.write_text("limit = 1")
    toolchain = None
    if package == "the toolchain":
        toolchain = dataclasses.replace(locate(), package=tmp_path / "package")
    else:
        module = sys.modules.get(package) or type(sys)(package)
        monkeypatch.setitem(sys.modules, package, module)
        monkeypatch.setattr(module, "__file__", str(tmp_path / "package/__init__.py"), raising=False)
    entry(toolchain=toolchain).write(REPORT)
    assert entry(toolchain=toolchain).read() == REPORT
    code.write_text("limit = 2")
    assert entry(toolchain=toolchain).read() is None


def test_installed_versions_and_variables_count(results, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    for change in (Path("torchao-9.0.dist-info").mkdir, lambda: monkeypatch.setenv("TORCHTRT_ANYTHING", "1")):
        entry().write(REPORT)
        change()
        assert entry().read() is None


@pytest.mark.parametrize(
    "asked", [{"time": True}, {"build": True}, {"imports": "json"}, {"allow_pickle": True}], ids=str
)
def test_timings_and_the_users_code_are_never_cached(asked, results):
    assert entry(**asked) is None


def test_neither_is_an_error_or_a_file_that_was_replaced_meanwhile(results):
    entry().write(ModelReport("model.pt2", "timed out"))
    began = entry()
    Path("model.pt2").write_bytes(b"another model")
    began.write(REPORT)
    assert stored(results) == []


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data.replace(b"kept", b"lost"), lambda _: b""])
def test_damage_is_a_miss(damage, results):
    entry().write(REPORT)
    (file,) = stored(results)
    file.write_bytes(damage(file.read_bytes()))
    assert entry().read() is None


def test_the_oldest_go_first_and_parallel_runs_do_no_harm(results, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 3 * 4096)
    entries = [cache.entry_for(make_requests("model.pt2", {"seed": seed})[0].job, Attempt()) for seed in range(9)]
    with ThreadPoolExecutor(4) as pool:
        assert set(map(repr, pool.map(lambda each: each.write(REPORT) or each.read(), entries * 3))) <= {
            "None",
            repr(REPORT),
        }
    entries[0].write(REPORT)
    assert (len(stored(results)) <= 3, entries[0].read()) == (True, REPORT)


def test_no_cache_neither_reads_nor_writes(results, cli):
    torch.export.save(export(torch.sin, torch.rand(2)), "model.pt2")
    assert (cli("model.pt2", "--no-cache").code, stored(results)) == (0, [])
    entry().write(REPORT)
    assert ("kept" in cli("model.pt2").out, "kept" in cli("model.pt2", "--no-cache").out) == (True, False)
