"""A stale hit is a false pass, so each part of the key is changed in turn."""

import dataclasses
import multiprocessing
import os
from pathlib import Path

import pytest

from splitcheck.core.attempts import Attempt
from splitcheck.report import ModelReport
from splitcheck.runner import cache
from splitcheck.runner.request import make_requests
from splitcheck.toolchain.install.locate import locate

REPORT = ModelReport("model.pt2", notes=("kept",))


@pytest.fixture
def results(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cache, "_PACKAGES", ("stands_for_torch",))  # hashing the real one takes a second
    monkeypatch.setattr(cache, "cache_folder", lambda: tmp_path / "cache")
    Path("model.pt2").write_bytes(b"one model")
    yield tmp_path / "cache/results"
    cache._environment.cache_clear()
    cache._places.cache_clear()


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


def test_the_content_counts_and_not_the_time_or_the_size(results):
    entry().write(REPORT)
    stat = Path("model.pt2").stat()
    Path("model.pt2").touch()
    assert entry().read() == REPORT
    Path("model.pt2").write_bytes(b"two model")
    os.utime("model.pt2", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert entry().read() is None


def test_every_part_of_a_large_file_counts(results):
    size = 2**22
    digests = set()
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
    assert entry(**asked).read() is None
    assert entry(gate={"max_engines": 1}).read() == REPORT


def test_the_inputs_file_counts(results):
    Path("inputs.pt").write_text("1")
    entry(inputs="inputs.pt").write(REPORT)
    Path("inputs.pt").write_text("2")
    assert entry(inputs="inputs.pt").read() is None


@pytest.mark.parametrize("is_toolchain", [False, True])
def test_the_code_counts(is_toolchain, results, monkeypatch, tmp_path):
    package = tmp_path / ("toolchain" if is_toolchain else "stands_for_torch")
    (code := package / "inner/code.py").parent.mkdir(parents=True)
    (package / "__init__.py").touch()
    code.write_text("limit = 1")
    monkeypatch.syspath_prepend(tmp_path)
    toolchain = dataclasses.replace(locate(), package=package) if is_toolchain else None
    entry(toolchain=toolchain).write(REPORT)
    assert entry(toolchain=toolchain).read() == REPORT
    code.write_text("limit = 2")
    assert entry(toolchain=toolchain).read() is None


def test_our_own_code_and_torchs_count():
    cache._places.cache_clear()
    assert {"splitcheck", "torch"} <= {place.name for place in cache._places()}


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


def by_seed(seed):
    return cache.entry_for(make_requests("model.pt2", {"seed": seed})[0].job, Attempt())


def test_the_oldest_go_first(results, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 3 * 4096)
    for seed in range(4):
        by_seed(seed).write(REPORT)
        os.utime(by_seed(seed)._path, (seed, seed))
    assert [by_seed(seed).read() for seed in range(4)] == [None, REPORT, REPORT, REPORT]


def write_and_read(seed):
    by_seed(seed % 2).write(report := ModelReport("model.pt2", notes=(str(seed % 2) * 10**5,)))
    return by_seed(seed % 2).read() == report


def test_parallel_runs_always_read_a_whole_result(results):
    with multiprocessing.get_context("fork").Pool(4) as pool:
        assert all(pool.map(write_and_read, range(40), chunksize=1))
