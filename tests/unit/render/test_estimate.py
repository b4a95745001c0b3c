from dataclasses import replace

import pytest

from splitcheck.render.formats import SUFFIXES, renderer
from splitcheck.report import Complaint, Estimate, Source

WAIT = Complaint("nonzero", "aten.nonzero.default", "waits for the GPU", Source("model.py", 7))


@pytest.fixture
def shown(audited):
    def show(name="terminal", engines=(1, 4), pytorch=(0.1, 0.4), cuts=(0.3, 1.5), fused=(1, 4), **more):
        report = audited("thumbnailer")
        estimate = Estimate("t4", engines, pytorch, cuts, fused, **more)
        model = replace(report.models[0], results=(replace(report.models[0].results[0], estimate=estimate),))
        return " ".join(renderer(name)(replace(report, models=(model,))).split())

    return show


@pytest.mark.parametrize(
    ("ranges", "reading"),
    [
        ({}, "overlap, so only `splitcheck time` can tell."),
        ({"cuts": (0.1, 0.5)}, "The cuts are small beside the model's work."),
        ({"cuts": (5, 25)}, "The cuts dominate the model's work."),
        ({"pytorch": (10, 40)}, "but the steps in PyTorch would be much faster in an engine."),
        ({"cuts": (0.1, 0.5), "waits": (WAIT,)}, "since a step waits for the GPU."),
        ({"waits": (WAIT, WAIT)}, "No figure includes the wait for the GPU in aten.nonzero.default at model.py:7."),
        ({"quantized": True}, "claims no gain for INT8"),
    ],
)
def test_a_sentence_reads_the_ranges_out(shown, ranges, reading):
    assert reading in shown(**ranges)


@pytest.mark.parametrize("name", SUFFIXES)
def test_every_format_calls_it_an_estimate(shown, name):
    assert ('"estimate": { "gpu": "t4"' if name == "json" else "Estimate for the T4, not a measurement") in shown(name)


def test_the_page_draws_split_and_fused_on_one_scale(shown):
    page = shown("html", engines=(1, 4), pytorch=(0.5, 2), cuts=(0.5, 4), fused=(1, 4))
    assert "margin-left: 20.0%; width: 80.0%" in page
    assert "margin-left: 10.0%; width: 30.0%" in page
