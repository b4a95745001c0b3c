"""The command line as a process of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from splitcheck.core.reasons import CATALOGUE
from tests.support import ROOT

COMMAND = Path(sys.executable).with_name("splitcheck")


@pytest.fixture(scope="module")
def folder(pt2, tmp_path_factory):
    made = tmp_path_factory.mktemp("cli")
    shutil.copy(pt2("whole"), made)
    shutil.copy(ROOT / "tests/released/262d598/report.json", made / "failed.json")
    (made / "typo.yaml").write_text("defaults: {settings: {min_blok_size: 1}}\nmodels: [whole.pt2]")
    return made


def run(arguments, folder, **environment):
    return subprocess.run(
        [COMMAND, *arguments.split()], cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("whole.pt2 whole.pt2 --max-engines 1 --policy stock", 0),
        ("merge failed.json", 1),
        ("whole.pt2 --no-such-flag", 2),
        ("batch typo.yaml", 2),
        ("merge missing.json", 3),
    ],
)
def test_exit_codes(arguments, code, folder):
    done = run(arguments, folder)
    assert done.returncode == code
    assert "Traceback" not in done.stderr
    beside_progress = [line for line in done.stderr.splitlines() if not line.startswith("[")]
    assert bool(beside_progress) == (code > 1)


@pytest.mark.parametrize("arguments", ["--help", "audit --help", "--version", "explain rank", "batch typo.yaml"])
def test_torch_is_not_imported(arguments, folder):
    imported = [
        line.rpartition("|")[2].strip()
        for line in run(arguments, folder, PYTHONPROFILEIMPORTTIME="1").stderr.splitlines()
    ]
    assert "splitcheck" in imported
    assert "torch" not in imported


@pytest.mark.slow
def test_verbose_shows_upstreams_warnings_away_from_the_report(folder):
    done = run("whole.pt2 --verbose --min-block-size 50 --policy stock --advice none --format json", folder)
    assert "min_block_size" in done.stderr
    assert done.stdout.startswith("{")


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("--policy defualt", "mean 'default'"),
        ("--policy antialias=on,uint8=on", "mean 'antialias="),
        ("--set min_blok_size=1", "mean 'min_block_size'"),
        ("--set min_block_size=true", "takes int"),
        ("--set truncate_double=maybe", "truncate_double=True"),
        ("--set truncate_double", "KEY=VALUE"),
        ("--set dryrun=true", "real compile"),
        ("--set torch_executed_ops=aten.sine.default", "does not exist"),
        ("--set autocast_model_regions=all", "refuses these settings"),
        ("--set require_full_compilation=1 --set fallback_data_dependent_ops=1", "refuses these settings"),
        ("--min-block-size 0", "1 or more"),
        ("--deny uint8", "Unknown reason"),
        ("--deny-op aten.sine", "does not exist"),
        ("--min-engine-share 90", "less than or equal to 1"),
        ("--format jsn", "mean 'json'"),
        ("--format json --format html", "one format"),
        ("--update-baseline", "needs a baseline"),
        ("--baseline none.json", "--update-baseline"),
        ("--output .", "folder"),
    ],
)
def test_wrong_usage_says_what_to_type(arguments, says, pt2, cli):
    done = cli(pt2("whole"), *arguments.split())
    assert done.code == 2
    assert done.out == ""
    assert says in done.err


def test_settings_of_every_shape_reach_the_compile(pt2, cli):
    settings = [
        "torch_executed_ops=aten.sin.default,torch.ops.aten.cos.default",
        "engine-capability=SAFETY",
        "optimization_level=None",
        "attn_bias_is_causal=proven",
    ]
    done = cli(
        pt2("whole"),
        "--min-block-size",
        1,
        "--format",
        "json",
        *(part for setting in settings for part in ("--set", setting)),
    )
    assert [fallback["op"] for fallback in done.model["results"][0]["fallbacks"]] == [
        "aten.sin.default",
        "aten.cos.default",
    ]


def test_a_report_never_replaces_the_model(pt2, cli):
    assert cli(pt2("whole"), "--output", pt2("whole")).code == 2


def test_explain_and_a_mistyped_command(cli):
    listed = cli("explain").out
    assert all(code in listed for code in CATALOGUE)
    assert CATALOGUE["uint8-math"].remedy in cli("explain", "UINT8_MATH").words
    assert "mean 'batch'" in cli("bacth", "audits.yaml").err


def test_doctor(cli):
    done = cli("doctor")
    assert done.code == 0
    assert "Torch-TensorRT 2." in done.words
    assert "audit, batch, drift, fix yes" in done.words
