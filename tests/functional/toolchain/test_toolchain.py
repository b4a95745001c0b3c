"""Finding, fetching and importing Torch-TensorRT. pip reads the wheel from a folder here, as its configuration says."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from splitcheck.toolchain.install import fetch, locate

LOCATE = "from splitcheck.toolchain.install.locate import describe, locate; print(describe(locate()))"
pytestmark = pytest.mark.skipif(
    not locate.locate().fetched, reason="Torch-TensorRT is installed, so nothing is fetched"
)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return fetch._download(tmp_path_factory.mktemp("wheels"), "2.15.0")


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


@pytest.mark.slow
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


@pytest.mark.parametrize(
    ("version", "says"),
    [
        ("2.8.0", "2.15.0 (a fetched copy, not an installed one), because the installed 2.8.0 is too old"),
        ("2.9.0", "2.9.0 rtx, because it is installed\n"),
        ("2.17.0", "This release is untested"),
    ],
)
def test_which_installed_one_is_used(version, says, tmp_path):
    (package := tmp_path / "torch_tensorrt").mkdir()
    (tmp_path / f"torch_tensorrt_rtx-{version}.dist-info").mkdir()
    (package / "__init__.py").write_text("raise ImportError")
    (package / "_version.py").write_text(f'__version__ = "{version}"')
    assert says in start(LOCATE, fetch.cache_folder(), PYTHONPATH=tmp_path).communicate()[0]


def test_uvs_index_is_used(wheel, tmp_path):
    (index := tmp_path / "simple" / "torch-tensorrt").mkdir(parents=True)
    (index / "index.html").write_text(f'<a href="{wheel.as_uri()}">{wheel.name}</a>')
    code = "import os\nfor name in [each for each in os.environ if each.startswith('PIP_')]: del os.environ[name]\n"
    code += f"os.environ['PIP_CONFIG_FILE'] = os.devnull\n{LOCATE}"
    assert (
        "2.15.0" in start(code, tmp_path / "cache", UV_DEFAULT_INDEX=f"ours={index.parent.as_uri()}").communicate()[0]
    )


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_text("")], ids=["missing", "empty"])
def test_a_damaged_copy_is_fetched_again(damage, wheel, tmp_path):
    home = shutil.copytree(locate.locate().package.parent, tmp_path / "torch-tensorrt-2.15.0")
    file = home / "torch_tensorrt/dynamo/conversion/prims_ops_converters.py"
    whole = file.read_bytes()
    damage(file)
    out, err = start(LOCATE, tmp_path, SPLITCHECK_WHEEL=wheel).communicate()
    assert "2.15.0" in out
    assert "was damaged" in err
    assert file.read_bytes() == whole


@pytest.mark.slow
def test_doctor_gives_the_cause_where_the_toolchain_does_not_import(tmp_path):
    (package := tmp_path / "torch_tensorrt").mkdir()
    (package / "_TensorRTProxyModule.py").write_text("raise OSError('libnvinfer is missing')")
    (package / "__init__.py").write_text("from . import _TensorRTProxyModule")
    (package / "_version.py").write_text('__version__ = "2.15.0"')
    run = start("from splitcheck.cli.main import main; main()", tmp_path, "doctor", PYTHONPATH=tmp_path, COLUMNS=110)
    words = " ".join(run.communicate()[0].split())
    assert run.returncode == 3
    assert words.count("libnvinfer is missing") == 1
    assert "uv tool install" in words


@pytest.mark.slow
def test_a_user_with_no_passwd_entry_and_no_home(wheel, pt2, tmp_path):
    """As under `docker run --user`. Only the id that the process reports is changed, so this needs no root."""
    code = """import os, pwd, sys
def no_entry(user_id):
    raise KeyError(user_id)
pwd.getpwuid = no_entry
for name in ("HOME", "XDG_CACHE_HOME", "SPLITCHECK_CACHE_DIR", "USER", "LOGNAME", "LNAME", "USERNAME"):
    os.environ.pop(name, None)
import splitcheck
print(splitcheck.audit(sys.argv[1], "stock").models[0].results[0].engines)"""
    out, err = start(code, tmp_path, pt2("whole"), TMPDIR=tmp_path, SPLITCHECK_WHEEL=wheel).communicate()
    assert out == "1\n"
    assert f"into {tmp_path}/splitcheck-{os.getuid()}/" in err


@pytest.mark.slow
def test_the_scatter_plugins_count_as_present_beside_real_bindings(tmp_path):
    """As on a GPU host with the fetched copy. TensorRT-RTX's bindings, which have no such plugin, play TensorRT's."""
    code = """import sys, torch, tensorrt_rtx
from splitcheck.toolchain.install import machine
sys.modules["tensorrt"], tensorrt_rtx.__version__, machine.has_gpu = tensorrt_rtx, "11.4.0", lambda: True
tensorrt_rtx.tensorrt = tensorrt_rtx
del tensorrt_rtx.tensorrt_rtx, tensorrt_rtx.__path__[:]
import splitcheck
class Total(torch.nn.Module):
    def forward(self, x, at):
        return x.index_put((at,), x[:2], accumulate=True)
program = torch.export.export(Total(), (torch.rand(4), torch.tensor([1, 2])))
report = splitcheck.audit(program, "stock", min_block_size=1)
from splitcheck.toolchain.install.upstream import location
print(machine.missing_to_run_engines(location()), report.models[0].results[0].counts)"""
    assert start(code, fetch.cache_folder()).communicate()[0] == "None Counts(engines=1, torch_segments=0)\n"
