import pytest

from splitcheck.gate.judge import judge
from splitcheck.gate.limits import Limits


@pytest.mark.parametrize(
    ("limits", "rules"),
    [
        ({}, []),
        (
            {
                "max_engines": 3,
                "max_torch_segments": 3,
                "min_engine_share": 0.7,
                "deny": "rank",
                "deny_ops": "aten.sel",
            },
            [],
        ),
        ({"max_engines": 2}, ["max-engines"]),
        ({"max_torch_segments": 0}, ["max-torch-segments"]),
        ({"min_engine_share": 0.71}, ["min-engine-share"]),
        ({"deny": ["uint8-cast", "ANTIALIAS_OFF"]}, ["deny", "deny"]),
        ({"deny_ops": ["select", "torch.ops.aten._to_copy.default"]}, ["deny-op", "deny-op"]),
        ({"deny": "uint8-cast", "deny_ops": "aten._to_copy", "waivers": {"reason": "uint8-cast", "note": "known"}}, []),
        (
            {"deny": "uint8-cast", "waivers": {"reason": "uint8-cast", "op": "aten.select", "note": "another node"}},
            ["deny"],
        ),
        ({"max_engines": 1, "waivers": {"op": "aten.select", "note": "a waiver leaves the counts"}}, ["max-engines"]),
    ],
)
def test_limits(limits, rules, audited):
    gate = judge(audited("thumbnailer").models[0], Limits(**limits), ["stock"])
    assert [violation.rule for violation in gate.violations] == rules
    assert gate.passed == (not rules)
    assert all(
        violation.source.file.endswith("models.py") and violation.message.startswith("found")
        for violation in gate.violations
    )
