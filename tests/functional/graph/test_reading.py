"""A report as a reviewer reads it: the right lines, and no more than is needed."""

import dataclasses
import os
import re
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torchvision.transforms import v2

import splitcheck
from splitcheck.render import html, terminal
from tests.support.models import export


def words(report):
    return " ".join(terminal.render(report, width=200).split())


class Camera(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = nn.Sequential(v2.Resize(8))

    def forward(self, x):
        with torch.no_grad():
            small = self.steps(x * 2)
        return small + 1


@pytest.mark.parametrize("strict", [False, True])
def test_a_cause_has_the_users_line_the_librarys_and_the_class(strict):
    report = splitcheck.audit(
        torch.export.export(Camera(), (torch.rand(1, 3, 20, 20),), strict=strict), min_block_size=1
    )
    (found,) = report.models[0].results[0].fallbacks
    assert found.source.text == "small = self.steps(x * 2)"
    assert found.module_class == "Resize"
    assert found.library_source.file.endswith("_geometry.py" if strict else "_transform.py")
    twice = dataclasses.replace(report, models=report.models * 2)
    assert "in Resize (steps.0)" in words(twice)
    assert "which calls torchvision" in words(twice)
    assert found.only_forward == (not strict)


def test_dimensions_are_named_by_input_and_axis():
    sizes = {0: Dim("batch", max=8), 2: 4 * Dim("rows", min=2, max=9)}

    def body(x):
        return F.interpolate(torch.cat([x, x]), (4, 4), mode="bilinear", antialias=True)

    report = splitcheck.audit(export(body, torch.rand(2, 1, 16, 8), dynamic=(sizes,)), min_block_size=1)
    assert report.models[0].results[0].fallbacks[0].inputs[0].shape == ("2*inputs_0:0", 1, "inputs_0:2", 8)
    assert not re.search(r"\bs\d+\b", words(report))


def test_a_fleet_starts_with_its_summary_and_a_clean_model_is_two_lines(audited):
    split = audited("thumbnailer")
    whole = audited("whole")
    fleet = dataclasses.replace(split, models=(*whole.models, *split.models))
    parts = terminal.render(fleet, width=200).split("\n\n")
    assert parts[0].startswith("Summary")
    assert "3 + 3 (stock, off); 1 + 0 (default*, all*)" in parts[0]
    assert parts[1].splitlines()[1:] == ["One engine that converts, with no cut, under every policy."]
    assert [words(fleet).count(each) for each in ("stock: what you get today", "is a CPU export")] == [1, 1]
    page = html.render(fleet)
    assert re.findall(r'href="#(.*?)"', page) == re.findall(r' id="(.*?)"', page) != []


def test_no_emulation_note_where_the_partition_is_todays(audited):
    report = audited("seven_taps")
    assert [
        (result.emulated, result.as_today) for result in report.models[0].results if result.policy == "default"
    ] == [(True, True)]
    assert "Emulated" not in words(report)
    assert "stock, off, default " in words(report)


def test_identical_resizes_are_shown_once(cli):
    def body(x):
        return sum(F.interpolate(each, (4, 4), mode="bilinear") for each in x)

    torch.export.save(export(body, torch.rand(3, 1, 1, 8, 8)), "model.pt2")
    assert re.findall(r"Resize \w+ at \S+ (×\d)", cli("drift", "model.pt2").words) == ["×3"]


@pytest.mark.parametrize(
    ("typed", "offered"), [("ver", "verify"), ("fix --al", "--allow"), ("model.pt2 --max-cr", "--max-crossing-bytes")]
)
def test_shell_completion(typed, offered):
    env = {
        "_SPLITCHECK_COMPLETE": "complete_bash",
        "COMP_WORDS": f"splitcheck {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    done = subprocess.run([sys.executable, "-m", "splitcheck"], env=os.environ | env, capture_output=True, text=True)
    assert offered in done.stdout.split()
