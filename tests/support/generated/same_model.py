"""The law of `fix`: in plain torch, the fixed file is the original, to within the cost that the report states."""

import dataclasses
import io

import torch
from torch.utils._pytree import tree_leaves

import splitcheck
from splitcheck.stages.fix.rule import EXACT
from splitcheck.stages.fix.rules import OPTIONAL, RULES

FAMILIES = ("rules", "views", "writes", "branches", "state", "sizes")
_ROUNDING = 2e-5
"""Of a tensor's largest value. No rule but `uint8-resize` states more."""
_LEVELS = 2


def _with_infinities(x):
    return x.masked_fill(x > 1.7, torch.inf).masked_fill(x < -1.9, -torch.inf)


UNSEEN = {
    "other values": lambda x: x,
    "ties": lambda x: x.round(),
    "values at which writes take effect": lambda x: x * 1e5,
    "values whose squares overflow": lambda x: x * 1e20,
    "values whose squares vanish": lambda x: x * 1e-24,
    "infinities": _with_infinities,
    "NaN and infinities": lambda x: _with_infinities(x).masked_fill(x.abs() < 0.05, torch.nan),
}


def fixed(model, **options):
    """The names of the rules that `fix` applied, and the file that it wrote."""
    found = splitcheck.fix(model.program, allow=OPTIONAL, device="cuda", min_block_size=1, **options)
    rules = {rewrite.rule for rewrite in found.report.models[0].fix.rewrites if rewrite.applied}
    return rules, found._saved


def breaches(model, rules, file):
    """Where the file differs by more than its cost. Each side is called twice, so that its state counts."""
    costs = {RULES[name].cost for name in rules} - {EXACT}
    spares_infinities = any("finite" in cost or "infinity" in cost for cost in costs)
    module = torch.export.load(io.BytesIO(file)).module()
    for draw, (kind, change) in enumerate(UNSEEN.items(), 1):
        x, keep = model.inputs(draw, **model.allowed_sizes(draw))
        inputs = change(x), keep
        expected = _results(model.module(), inputs)
        actual = _results(module, inputs)
        rounded = _results(_with_rounding(model).module(), inputs)
        is_finite = all(result.isfinite().all() for result in (*inputs, *expected))
        for number, (wanted, got, moved) in enumerate(zip(expected, actual, rounded, strict=True)):
            if wanted.is_floating_point():
                allowed = _ROUNDING * _largest(wanted) + 3 * _largest(moved - wanted) if costs else 0
            else:
                allowed = _LEVELS if "uint8-resize" in rules and wanted.dtype == torch.int32 else 0
            if not _is_within(allowed, wanted, got, spares_infinities and not is_finite):
                yield f"{model}: result {number} with {kind}, after {', '.join(sorted(rules))}"


def _results(module, inputs):
    for name, buffer in module.named_buffers():
        if name.endswith("state"):
            buffer.zero_()
    with torch.no_grad():
        calls = [module(*(value.clone() for value in inputs)) for _ in range(2)]
    return tree_leaves(calls)


def _with_rounding(model):
    """Each step's result is off by the stated cost, which shows what the later steps make of that."""
    noise = torch.Generator().manual_seed(0)

    def rounding(step):
        def run(x, at):
            result = step.run(x, at)
            return result + torch.randn(result.shape, generator=noise) * _ROUNDING * _largest(result)

        return dataclasses.replace(step, run=run)

    return dataclasses.replace(model, steps=tuple(map(rounding, model.steps)))


def _largest(values):
    return values.nan_to_num(0, 0, 0).abs().max().item()


def _is_within(allowed, wanted, got, only_where_finite):
    if (wanted.shape, wanted.dtype) != (got.shape, got.dtype):
        return False
    is_right = (wanted == got) | (wanted.isnan() & got.isnan()) | ((wanted - got).abs() <= allowed)
    if only_where_finite:
        is_right |= ~(wanted.isfinite() & got.isfinite())
    return bool(is_right.all())
