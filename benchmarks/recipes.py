"""The float16 recipe of each model in the zoo, as a Markdown table: python -m benchmarks.recipes [NAME ...]

A model counts as kept where it becomes one engine that agrees, with most of its arithmetic in float16.
"""

import sys
import tempfile
from pathlib import Path

import torch

import splitcheck
from benchmarks import zoo
from splitcheck.graph.dimensions import dynamic_dimensions
from splitcheck.report import Counts, Fix

HEADER = ("model", "before", "error", "in float16", "what `fix` added")
ALLOWED = ("stft", "uint8-resize")
_GIVEN = ("enable_autocast", "autocast_low_precision_type")
_EXCLUDED = {
    "autocast_excluded_nodes": "module",
    "autocast_excluded_ops": "operator",
    "autocast_excluded_node_names": "node",
}


def row(name: str, is_dynamic: bool, fix: Fix) -> list[str]:
    verification = fix.verification
    outputs = verification.outputs if verification else ()
    errors = [output.error_without_ties or output.relative_error or 0 for output in outputs]
    rules = dict.fromkeys(str(rewrite.rule) for rewrite in fix.rewrites if rewrite.applied)
    rules.pop("output-type", None)
    added = [*rules, *(_setting(setting, value) for setting, value in fix.settings.items() if setting not in _GIVEN)]
    if not is_kept(fix):
        verdict = verification.verdict if verification else "raises"
        added.append(f"**ends as {_counts(fix.with_settings)}, {verdict}**")
    return [
        f"{name}†" if is_dynamic else name,
        _counts(fix.before),
        f"{max(errors):.2g}" if errors else "",
        f"{int(100 * (fix.half_share or 0))}%",
        ", ".join(added),
    ]


def is_kept(fix: Fix) -> bool:
    agrees = fix.verification is not None and fix.verification.verdict == "agrees"
    return agrees and fix.with_settings == Counts(1, 0) and (fix.half_share or 0) > 0.5


def _counts(counts: Counts | None) -> str:
    return f"{counts.engines}+{counts.torch_segments}" if counts else "raises"


def _setting(name: str, value: list[str]) -> str:
    if name not in _EXCLUDED:
        return f"`{name}`"
    return f"{len(value)} {_EXCLUDED[name]}{'s' * (len(value) > 1)} in float32"


def main(names: list[str]) -> None:
    print(f"| {' | '.join(HEADER)} |\n|{'---|' * len(HEADER)}")
    kept = 0
    for name in names:
        program = zoo.exported(name)
        with tempfile.TemporaryDirectory() as scratch:
            torch.export.save(program, path := Path(scratch, f"{name}.pt2"))
            (model,) = splitcheck.fix(path, precision="float16", allow=ALLOWED).report.models
        assert model.fix
        is_dynamic = bool(dynamic_dimensions(program))
        kept += is_kept(model.fix)
        print(f"| {' | '.join(row(name, is_dynamic, model.fix))} |", flush=True)
    print(f"\n{kept} of {len(names)} are one engine that agrees, with most of the arithmetic in float16.")


if __name__ == "__main__":
    main(sys.argv[1:] or list(zoo.MODELS))
