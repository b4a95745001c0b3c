"""`splitcheck.export`, and the line that a step is reported at."""

import re
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.fx.proxy import TracerBase

import splitcheck
from splitcheck.graph import nodes
from splitcheck.graph.helper_calls import helpers_called, only_calls
from splitcheck.render import github
from tests.support.models import Function
from tests.support.running import audit_without_advice

SAMPLE = (torch.rand(4, 4),)


def to_levels(x):
    return (x * 255).to(torch.uint8)


class Camera(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    @torch.no_grad()
    def prepare(self, x):
        return to_levels(x)

    def forward(self, x):
        levels = self.prepare(self.linear(x))
        return levels.float().sin()


def cause_of(report):
    (cause,) = report.models[0].results[0].causes
    return cause


def test_a_step_is_at_the_helpers_line_in_memory_and_in_a_file(tmp_path):
    before = TracerBase._filter_traceback_frames
    program = splitcheck.export(Camera(), SAMPLE)
    assert TracerBase._filter_traceback_frames is before
    assert type(program) is torch.export.ExportedProgram
    assert program.graph_module.code == torch.export.export(Camera(), SAMPLE).graph_module.code
    assert not any("pytest" in node.meta.get("stack_trace", "") for node in nodes.walk(program.graph_module))
    torch.export.save(program, tmp_path / "camera.pt2")
    from_file = audit_without_advice(tmp_path / "camera.pt2", "stock", 1)
    for report in from_file, splitcheck.audit(Camera(), "stock", args=SAMPLE, min_block_size=1):
        assert cause_of(report).source.text == "return (x * 255).to(torch.uint8)"
        assert "inside" not in str(report)


def test_a_plain_export_says_that_the_step_is_inside_the_helper():
    report = audit_without_advice(torch.export.export(Camera(), SAMPLE), "stock", 1)
    assert cause_of(report).source.text == "levels = self.prepare(self.linear(x))"
    words = " ".join(str(report).split())
    assert "The step is inside `self.prepare`." in words
    assert words.count("splitcheck.export") == 1
    assert "The step is inside `self.prepare`." in github.render(report)


@pytest.mark.parametrize(
    ("line", "helpers", "is_certain"),
    [
        ("y = prepare(x)  # a * b", ["prepare"], True),
        ("return self.resize(utils.crop(x, size=len(y)))", ["self.resize", "utils.crop"], True),
        ("y = prepare(x).byte()", ["prepare"], False),
        ("y = prepare(x).to(torch.uint8)", [], False),
        ("y = prepare(x)[0]", ["prepare"], False),
        ("y = prepare(x) + 1", ["prepare"], False),
        ("y = prepare(", ["prepare"], False),
        ("y = F.relu(torch.fft.rfft(x.float()).abs())", [], False),
    ],
)
def test_what_a_line_calls(line, helpers, is_certain):
    assert (helpers_called(line, "to"), only_calls(line)) == (helpers, is_certain)


def dark(x):
    if x.mean().item() < 0.2:
        return x * 2
    return x


def any_lit(x):
    return x * 2 if (x > 0.5).any() else x


def as_many_as_are_lit(x):
    count = (x > 0.5).sum().item()
    return torch.stack([x[0] for _ in range(count)])


def fourth_lit(x):
    lit = x[x > 0.5]
    return lit.unbind()[3]


@pytest.mark.parametrize(
    ("body", "quoted", "way_out"),
    [
        (dark, "if x.mean().item() < 0.2:", "torch.where.*torch.cond"),
        (any_lit, "return x * 2 if", "torch.where.*torch.cond"),
        (as_many_as_are_lit, "return torch.stack(", "A size.*torch._check"),
        (fourth_lit, "return lit.unbind()[3]", "A size.*torch._check"),
        (lambda x: x.view(5, 5), "(lambda x: x.view(5, 5)", "invalid for input of size 16"),
    ],
)
def test_an_error_has_the_users_line_and_the_way_out(body, quoted, way_out, capsys):
    with pytest.raises(splitcheck.SplitcheckError) as raised:
        splitcheck.export(Function(body), SAMPLE)
    assert re.search(rf"test_export\.py:\d+ \(`{re.escape(quoted)}.*{way_out}", str(raised.value))
    assert "Could not guard" not in str(raised.value)
    assert "def forward" not in capsys.readouterr().err


def test_a_size_that_the_model_fixes_gets_torchs_suggestion():
    with pytest.raises(splitcheck.SplitcheckError, match="Change that to: width = 4"):
        splitcheck.export(Camera(), SAMPLE, dynamic_shapes=({1: Dim("width")},))


@pytest.mark.parametrize(("module", "args"), [(torch.sin, SAMPLE), (Camera(), SAMPLE[0])])
def test_wrong_arguments(module, args):
    with pytest.raises(splitcheck.UsageError):
        splitcheck.export(module, args)


@pytest.mark.slow
def test_it_needs_no_torch_tensorrt():
    code = (
        "import sys, torch, splitcheck; splitcheck.export(torch.nn.ReLU(), (torch.rand(2),)); "
        "assert not [name for name in sys.modules if name.startswith(('torch_tensorrt', 'tensorrt'))]"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_script_and_torch_compile_lead_to_the_guide(cli):
    run = cli(__file__)
    assert run.code == 3
    assert "`splitcheck explain exporting`" in run.words
    assert "splitcheck.export(" in cli("explain", "torch.compile").out
