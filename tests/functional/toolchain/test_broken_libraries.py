"""A library that is installed and fails to load is the machine's fault, and not one that is absent."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from splitcheck.core.libraries import DoesNotLoad, if_installed
from splitcheck.graph import packages
from splitcheck.toolchain.install import machine
from tests.support import ROOT

UNMAPPED = "raise ImportError('libsome.so: failed to map segment from shared object')"


@pytest.mark.parametrize("code", [UNMAPPED, "import what_it_needs", "raise OSError(8, 'Exec format error')"])
def test_broken_is_told_from_absent(code, tmp_path, monkeypatch):
    (tmp_path / "some_library.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    assert if_installed("no_library.part") is None
    with pytest.raises(DoesNotLoad, match="some_library is installed"):
        if_installed("some_library.part")


@pytest.mark.slow
@pytest.mark.skipif(machine.has_gpu(), reason="TensorRT-RTX does not define the networks here")
def test_broken_bindings_pass_no_gate_and_replace_no_file(pt2, cli, tmp_path):
    (tmp_path / "tensorrt_rtx.py").write_text(UNMAPPED)
    assert cli("fix", pt2("whole"), "--output", "fixed.pt2").code == 0
    good = Path("fixed.pt2").stat()
    code = f"""import splitcheck
for call in splitcheck.audit, lambda path: splitcheck.fix(path, output="fixed.pt2"):
    try:
        call({str(pt2("whole"))!r})
    except splitcheck.SplitcheckError as error:
        print(error.exit_code, error)"""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    run = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert [line[0] for line in run.stdout.splitlines() if "tensorrt_rtx is installed" in line] == ["3", "3"]
    assert Path("fixed.pt2").stat().st_mtime_ns == good.st_mtime_ns


def test_a_broken_modelopt_gets_no_stand_in(tmp_path, monkeypatch):
    (tmp_path / "modelopt.py").write_text(UNMAPPED)
    monkeypatch.syspath_prepend(tmp_path)
    for name in [name for name in sys.modules if name.startswith("modelopt")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(DoesNotLoad):
        packages.register("tensorrt")


def test_so_is_a_torchvision_that_has_lost_its_operators(cli, monkeypatch):
    torchvision = pytest.importorskip("torchvision")
    net = torchvision.ops.RoIAlign(2, 1.0, 2)
    torch.export.save(torch.export.export(net, (torch.rand(1, 1, 4, 4), torch.zeros(1, 5))), "model.pt2")
    monkeypatch.setattr(torchvision.extension, "_has_ops", lambda: False)
    run = cli("model.pt2")
    assert run.code == 3
    assert "torchvision is installed, and does not load" in run.words


def test_a_users_module_that_cannot_be_mapped_is_no_wrong_usage(pt2, cli):
    Path("operators.py").write_text(UNMAPPED)
    assert cli(pt2("whole"), "--import", "operators.py").code == 3
