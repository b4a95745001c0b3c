"""Finding, fetching and importing Torch-TensorRT. pip reads the wheel from a folder here, as its configuration says."""

import os
import subprocess
import sys
import zipfile

import pytest

from splitcheck.toolchain import locate

LOCATE = "from splitcheck.toolchain.locate import describe; print(describe())"
pytestmark = pytest.mark.skipif(
    not locate.locate().fetched, reason="Torch-TensorRT is installed, so nothing is fetched"
)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return locate._download(tmp_path_factory.mktemp("wheels"))


def start(code, cache, *arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "SPLITCHECK_WHEEL"}
    environment = {
        name: str(value) for name, value in {"SPLITCHECK_CACHE_DIR": cache, "PIP_NO_INDEX": 1, **environment}.items()
    }
    return subprocess.Popen(
        [sys.executable, "-c", code, *arguments],
        env=inherited | environment,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def test_two_runs_at_once_fetch_once_over_an_interrupted_fetch(wheel, tmp_path):
    (tmp_path / "torch-tensorrt-2.15.0.partial" / "unpacked").mkdir(parents=True)
    runs = [start(LOCATE, tmp_path, PIP_FIND_LINKS=wheel.parent) for _ in range(2)]
    outs, errs = zip(*(run.communicate() for run in runs), strict=True)
    assert all("2.15.0 (a fetched copy" in out for out in outs)
    assert "".join(errs).count("fetching Torch-TensorRT") == 1
    assert [each.name for each in tmp_path.iterdir() if each.is_dir()] == ["torch-tensorrt-2.15.0"]
    assert not list(tmp_path.rglob("*.so"))


def test_offline(wheel, tmp_path):
    assert (
        "set SPLITCHECK_WHEEL"
        in start(LOCATE, tmp_path, PIP_FIND_LINKS=tmp_path, PIP_CONFIG_FILE=os.devnull).communicate()[1]
    )
    (altered := tmp_path / wheel.name).write_bytes(wheel.read_bytes() + b"\0")
    assert "SHA-256" in start(LOCATE, tmp_path, SPLITCHECK_WHEEL=altered).communicate()[1]
    assert not [each for each in tmp_path.iterdir() if each.is_dir()]
    assert "2.15.0" in start(LOCATE, tmp_path, SPLITCHECK_WHEEL=wheel).communicate()[0]


def test_an_installed_one_is_used_with_no_tensorrt_at_all(wheel, pt2, tmp_path):
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    code = """import sys
sys.modules["tensorrt_rtx"] = None
import splitcheck
report = splitcheck.audit(sys.argv[1], min_block_size=1)
print(report.toolchain.origin, *(each.engines for each in report.models[0].results))"""
    assert start(code, tmp_path / "cache", pt2("thumbnailer"), PYTHONPATH=tmp_path / "site").communicate() == (
        "installed 3 3 1 1\n",
        "",
    )
    assert not (tmp_path / "cache").exists()


def test_an_older_installed_one_is_passed_over(tmp_path):
    (package := tmp_path / "torch_tensorrt").mkdir()
    (package / "__init__.py").write_text("raise ImportError")
    (package / "_version.py").write_text('__version__ = "2.9.0"')
    assert (
        "2.15.0 (a fetched copy"
        in start(LOCATE, locate.cached().package.parents[1], PYTHONPATH=tmp_path).communicate()[0]
    )
