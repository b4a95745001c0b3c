"""No command loses a file of the user's, or reads another than the one that was meant."""

import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

from tests.support.running import started

SPLITCHECK = f"{sys.executable} -m splitcheck"
QUICK = ("--min-block-size", 1, "--policy", "stock", "--advice", "none")


@pytest.fixture
def models(pt2, cli):
    for name in ("a.pt2", "b.pt2"):
        shutil.copy(pt2("six_taps"), name)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and "pycache" not in str(path)}


@pytest.mark.parametrize(
    "command",
    [
        "--output a.pt2 b.pt2",
        "b.pt2 --output link.txt",
        "b.pt2 --output renamed",
        "b.pt2 --import ops --output ops.py",
        "b.pt2 --output audits.yaml",
        "b.pt2 --format json=base.json",
        "batch audits.yaml --shard 1/2 --output b.pt2",
        "batch audits.yaml --shard 1/2 --output inputs.bin",
        "merge report.json --output a.pt2",
        "fix a.pt2 --output ops.py",
        "fix *.pt2 --output x.out",
        "drift *.pt2 --onnx m.onnx --write-onnx n.onnx",
        "drift a.pt2 --onnx m.onnx --write-onnx b.pt2",
    ],
)
def test_nothing_is_overwritten(command, models, cli):
    Path("link.txt").symlink_to("a.pt2")
    shutil.copy("a.pt2", "renamed")
    Path("ops.py").write_text("pass")
    Path("inputs.bin").write_text("numbers")
    Path("base.json").write_text('{"baseline_version": 1, "models": {}}')
    Path("audits.yaml").write_text("models: [a.pt2, {path: b.pt2, inputs: inputs.bin}]")
    before = contents()
    assert cli(*command.split()).code == 2
    assert contents() == before


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.mark.parametrize(
    ("command", "name", "data"),
    [
        ("fix a.pt2 --output", "model.plan", b"ftrt\0\1"),
        ("fix a.pt2 --output", "pytorch_model.bin", b"\x80\2"),
        ("fix a.pt2 --output", "notes.md", b"# Notes"),
        ("fix a.pt2 --output", "large.pt2", LFS_POINTER),
        ("a.pt2 --output", "large.bin", LFS_POINTER),
        ("a.pt2 --output", "model.plan", b"ftrt\0\1"),
        ("drift a.pt2 --onnx m.onnx --write-onnx", "other.onnx", b"\x08\x09\x12"),
    ],
)
def test_an_output_replaces_only_its_own_kind(command, name, data, models, cli):
    Path(name).write_bytes(data)
    run = cli(*command.split(), name)
    assert run.code == 2
    assert "replaces only" in run.err
    assert Path(name).read_bytes() == data


@pytest.mark.slow
def test_a_report_replaces_an_older_report_and_fix_an_older_result(models, cli):
    Path("report.txt").write_text("old")
    assert cli("a.pt2", *QUICK, "--output", "report.txt").code == 0
    assert [cli("fix", model, "--output", "c.pt2").code for model in ("a.pt2", "b.pt2")] == [0, 0]
    assert "stock" in Path("report.txt").read_text()


def test_fix_leaves_a_pipe_alone(models, cli):
    os.mkfifo("pipe")
    assert cli("fix", "a.pt2", "--output", "pipe").code == 2
    assert stat.S_ISFIFO(Path("pipe").stat().st_mode) is True


@pytest.fixture
def report(cli):
    cli("missing.pt2", "absent.pt2", "--output", "report.json")


@pytest.mark.parametrize("target", ["/dev/stdout >>log", "/dev/stderr 2>>log", "/dev/fd/5 5>>log"])
def test_a_log_is_appended_to(target, report):
    Path("log").write_text("earlier\n")
    subprocess.run(f"{SPLITCHECK} merge report.json --format markdown={target}", shell=True, capture_output=True)
    assert Path("log").read_text().startswith("earlier\n## Summary")


@pytest.mark.parametrize("command", ["merge report.json", "merge absent.json"])
@pytest.mark.parametrize("streams", [">&-", "2>&-", ">&- 2>&- <&-", ">/dev/full", "2>/dev/full", "broken pipe"])
def test_a_closed_stream_keeps_the_exit_code(command, streams, report):
    reader, writer = os.pipe()
    os.close(reader)
    line = f"{SPLITCHECK} {command} {streams.replace('broken pipe', '')}"
    assert subprocess.run(line, shell=True, stdout=writer, stderr=writer).returncode == 3
    os.close(writer)


@pytest.mark.slow
def test_an_audit_with_every_stream_closed(models):
    subprocess.run(f"{SPLITCHECK} a.pt2 b.pt2 --output report.json <&- >&- 2>&-", shell=True, check=True)
    assert [model["error"] for model in json.loads(Path("report.json").read_text())["models"]] == [None, None]


@pytest.mark.parametrize("pattern", ["../model.pt2", "../mod*.pt2"])
def test_a_config_in_a_symlinked_folder_names_what_the_shell_would(pattern, pt2, cli):
    Path("deploy/ci").mkdir(parents=True)
    Path("ci").symlink_to("deploy/ci")
    shutil.copy(pt2("whole"), "model.pt2")
    shutil.copy(pt2("thumbnailer"), "deploy/model.pt2")
    Path("ci/a.yaml").write_text(f"models: [{{path: '{pattern}', gate: {{baseline: base.json}}}}]")
    run = cli("batch", "ci/a.yaml", *QUICK, "--update-baseline", "--format", "json")
    assert run.model["results"][0]["engines"] == 3
    assert Path(run.model["path"]).samefile("deploy/model.pt2") is True
    assert cli("batch", "deploy/ci/a.yaml", *QUICK).code == 0


def test_a_baseline_keeps_what_another_run_wrote_meanwhile(models, cli):
    assert cli("a.pt2", *QUICK, "--baseline", "other.json", "--update-baseline").code == 0
    Path("meanwhile.py").write_text("import os\nos.rename('other.json', 'base.json')")
    assert cli("b.pt2", *QUICK, "--baseline", "base.json", "--update-baseline", "--import", "meanwhile").code == 0
    assert list(json.loads(Path("base.json").read_text())["models"]) == ["a.pt2", "b.pt2"]
    assert not list(Path().glob("*.lock"))


def test_a_baseline_is_not_written_while_it_is_locked(models, cli, monkeypatch):
    monkeypatch.setattr("splitcheck.core.files._LOCK_SECONDS", 0.1)
    Path("base.json.lock").write_text("")
    run = cli("a.pt2", *QUICK, "--baseline", "base.json", "--update-baseline")
    assert run.code == 3
    assert "it is locked" in run.err
    assert not (Path("base.json").exists())


@pytest.mark.parametrize(("stop", "send"), [(signal.SIGINT, os.kill), (signal.SIGTERM, os.killpg)])
def test_an_interrupted_fix_leaves_nothing(stop, send, models):
    Path("slow.py").write_text("import time, torch\ntorch._C.PyTorchFileWriter = lambda _: time.sleep(600)")
    Path("out").mkdir()
    with started("fix", "a.pt2", "--output", "out/fixed.pt2", "--import", "slow") as process:
        while not list(Path("out").iterdir()):
            assert process.is_alive()
            time.sleep(0.1)
        send(process.pid, stop)
    assert list(Path("out").iterdir()) == []


@pytest.mark.slow
def test_fix_on_a_full_disk_gives_the_cause(pt2, cli):
    Path("full.py").write_text("import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))")
    run = cli("fix", pt2("thumbnailer"), "--output", "out/fixed.pt2", "--import", "full")
    assert run.code == 3
    assert "Cannot write out/fixed.pt2: File too large" in run.err
    assert list(Path("out").iterdir()) == []


@pytest.mark.slow
def test_fix_on_a_bad_checksum_gives_the_cause(pt2, cli):
    data = pt2("thumbnailer").read_bytes()
    weights = zipfile.ZipFile(pt2("thumbnailer")).read("thumbnailer/data/weights/weight_0")
    Path("model.pt2").write_bytes(data.replace(weights, bytes(len(weights))))
    run = cli("fix", "model.pt2", "--output", "out/fixed.pt2")
    assert run.code == 3
    assert "weight_0' has a wrong checksum" in run.err
    assert list(Path("out").iterdir()) == []
