import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from splitcheck.render.formats import SUFFIXES


@pytest.mark.slow
def test_one_run_writes_several_formats_with_one_exit_code(pt2, cli):
    common = (pt2("thumbnailer"), "--max-torch-segments", 0, "--advice", "none")
    assert {cli(*common, "--format", name).code for name in SUFFIXES} == {1}
    run = cli(*common, "--format", "junit=out/a.xml", "--format", "json", "--output", "b", "--format", "markdown")
    assert run.code == 1
    assert run.out[:2] == "##"
    assert "max-torch-segments: found" in run.err
    assert ElementTree.parse("out/a.xml").getroot().get("failures") == "1"
    assert not json.loads(Path("b").read_text())["models"][0]["gate"]["passed"]


def test_colour(pt2, cli, monkeypatch):
    assert "\x1b" not in cli(pt2("whole")).out
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\x1b[32m█" in cli(pt2("thumbnailer")).out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in cli(pt2("whole")).out
