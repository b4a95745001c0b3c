"""The float16 recipe of each model in the zoo, as a Markdown table: python -m benchmarks.recipes [NAME ...]

A model counts as kept where it becomes one engine that agrees, with most of its arithmetic in float16. The recipe is
also shipped, and verified, as a bare engine.
"""

import sys
import tempfile
from pathlib import Path

import torch

import splitcheck
from benchmarks import zoo
from splitcheck.graph.dimensions import dynamic_dimensions
from splitcheck.report import Counts, Fix, human_text

HEADER = ("model", "before", "error", "in float16", "what `fix` added")
ALLOWED = ("stft", "uint8-resize")


def row(name: str, is_dynamic: bool, fix: Fix) -> list[str]:
    verification = fix.verification
    outputs = verification.outputs if verification else ()
    errors = [output.error_without_ties or output.relative_error or 0 for output in outputs]
    rules = dict.fromkeys(str(rewrite.rule) for rewrite in fix.rewrites if rewrite.applied)
    added = [*rules, *(f"`{setting}`" for setting in fix.settings)]
    if modules := {kept.module for kept in fix.in_float32}:
        added.append(f"float32 in {human_text.count(len(modules), 'module')}")
    if not is_kept(fix):
        verdict = verification.verdict if verification else "raises"
        added.append(f"**ends as {_counts(fix.with_settings)}, {verdict}**")
    elif not is_a_bare_engine(fix):
        added.append("**no bare engine**")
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


def is_a_bare_engine(fix: Fix) -> bool:
    return is_kept(fix) and fix.shipping[0].verdict == "works"


def fixed(path: Path) -> Fix:
    """A model with a PyTorch segment has no bare engine, and is judged as `compile()` gives it."""
    for routes in (["engine"], []):
        (model,) = splitcheck.fix(path, precision="float16", allow=ALLOWED, ship_as=routes).report.models
        assert model.fix
        if model.fix.with_settings == Counts(1, 0):
            break
    return model.fix


def main(names: list[str]) -> None:
    print(f"| {' | '.join(HEADER)} |\n|{'---|' * len(HEADER)}")
    kept = 0
    bare = 0
    for name in names:
        program = zoo.exported(name)
        with tempfile.TemporaryDirectory() as scratch:
            torch.export.save(program, path := Path(scratch, f"{name}.pt2"))
            fix = fixed(path)
        is_dynamic = bool(dynamic_dimensions(program))
        kept += is_kept(fix)
        bare += is_a_bare_engine(fix)
        print(f"| {' | '.join(row(name, is_dynamic, fix))} |", flush=True)
    print(f"\n{kept} of {len(names)} are one engine that agrees, with most of the arithmetic in float16.")
    print(f"{bare} of those work as a bare engine.")


if __name__ == "__main__":
    main(sys.argv[1:] or list(zoo.MODELS))
