"""Compile settings, as people type them."""

import operator

import pytest
import torch

from splitcheck.errors import UsageError
from splitcheck.toolchain.install.fetch import fetched
from splitcheck.toolchain.install.settings import check_setting
from splitcheck.toolchain.install.upstream import upstream

aten = torch.ops.aten


@pytest.mark.parametrize(
    "typed",
    [
        "float16",
        "torch.float16",
        "torch.half",
        "FP16",
        "{torch.float16}",
        "[float16]",
        ["half"],
        {torch.half},
        torch.half,
    ],
)
def test_enabled_precisions_in_every_spelling(typed):
    assert check_setting("enabled_precisions", typed, fetched("2.9.0")) == ("enabled_precisions", ["float16"])


@pytest.mark.parametrize(
    ("name", "given", "plain"),
    [
        ("enabled_precisions", "torch.float32, torch.bfloat16", ["bfloat16", "float32"]),
        ("enabled_precisions", (upstream().dtype.f16, torch.float), ["float16", "float32"]),
        ("autocast_low_precision_type", torch.bfloat16, "bfloat16"),
        ("autocast_low_precision_type", "torch.half", "float16"),
        ("engine_capability", upstream().EngineCapability.SAFETY, "SAFETY"),
        ("torch_executed_ops", {aten.add.Tensor, aten.sin}, ["torch.ops.aten.add.Tensor", "torch.ops.aten.sin"]),
        ("torch_executed_ops", {operator.getitem}, ["_operator.getitem"]),
        ("autocast_excluded_nodes", "[ab]lock", ["[ab]lock"]),
    ],
)
def test_what_compile_takes(name, given, plain):
    assert check_setting(name, given, fetched("2.12.1")) == (name, plain)


@pytest.mark.parametrize(
    ("release", "name", "value", "says"),
    [
        ("2.15.0", "enabled_precisions", "float16", "enable_autocast"),
        ("2.9.0", "enable_autocast", "true", "enabled_precisions"),
        ("2.15.0", "truncate_long_and_double", "true", "truncate_double replaced it"),
        ("2.15.0", "autocast_excluded_op", "aten.pow", "Did you mean 'autocast_excluded_ops'"),
        ("2.9.0", "enabled_precisions", "float17", "one or more of float32, float16"),
    ],
)
def test_a_refusal_says_what_to_use(release, name, value, says):
    with pytest.raises(UsageError, match=says):
        check_setting(name, value, fetched(release))
