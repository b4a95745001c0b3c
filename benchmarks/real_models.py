"""Every command on public architectures, as a Markdown table: python -m benchmarks.real_models [NAME ...]

It exits 1 on a crash, a disagreement with compile(), an `unknown` reason, or a verdict but `agrees`.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import torch

from benchmarks import zoo
from tests.support.archives import labelled_cuda
from tests.support.reference import compiled_partition

POLICIES = ("stock", "default", "all")
HEADER = (
    "model",
    "operators",
    *POLICIES,
    "causes under stock",
    "compile()",
    "CUDA file",
    "builds",
    "verify",
    "drift",
    "after fix",
    "by the rules",
)


def run(*arguments: object) -> dict[str, Any]:
    done = subprocess.run(
        [sys.executable, "-m", "splitcheck", *map(str, arguments), "--format", "json"], capture_output=True, text=True
    )
    if not done.stdout:
        raise SystemExit(done.stderr)
    print(done.stderr, end="", file=sys.stderr)
    return json.loads(done.stdout)["models"][0]


def partitions(model: dict[str, Any]) -> list[tuple[int, Counter[str]]]:
    return [
        (result["engines"], Counter(fallback["op"] for fallback in result["fallbacks"])) for result in model["results"]
    ]


def counts(found: dict[str, Any]) -> str:
    return f"{found['engines']} + {found['torch_segments']}"


def row(name: str, folder: Path) -> list[str]:
    torch.manual_seed(0)
    torch.export.save(zoo.MODELS[name](), cpu := folder / "cpu.pt2")
    cuda, policies = labelled_cuda(cpu, folder / "cuda.pt2"), ("--policy", ",".join(POLICIES))
    audit, built = run("drift", cpu, *policies), run("build", cuda, "--require-verify", *policies)
    stock = audit["results"][0]
    codes = [
        {reason["code"] for fallback in result["fallbacks"] for reason in fallback["reasons"]}
        for result in audit["results"]
    ]
    builds = [build for result in built["results"] for build in result["builds"] if not build["reused"]]
    flips = [
        resize["against"]["tensorrt-float64-weights"]["uint8_flips"]
        for resize in audit["resizes"]
        if resize["antialias"]
    ]
    return [
        name,
        str(sum(segment["ops"] for segment in stock["segments"])),
        *map(counts, audit["results"]),
        "UNKNOWN" if any("unknown" in code for code in codes) else ", ".join(sorted(codes[0] - {"small-block"})),
        "same" if partitions(audit) == [compiled_partition(cpu, policy) for policy in POLICIES] else "DIFFERS",
        "same" if partitions(audit) == partitions(built) else "DIFFERS",
        f"{sum(build['ok'] for build in builds)} of {len(builds)}",
        ", ".join({result["verification"]["verdict"] for result in built["results"]}),
        f"{max(flips):.2%}" if flips else "",
        *(fixed(cuda, folder / "fixed.pt2") if stock["torch_segments"] else ("", "")),
    ]


def fixed(model: Path, output: Path) -> tuple[str, str]:
    found = run("fix", model, "--output", output, "--allow", "stft,uint8-resize")["fix"]
    (result,) = run("verify", output, "--policy", "stock")["results"]
    verdict = "" if result["verification"]["verdict"] == "agrees" else " DIFFERS"
    return counts(found["after"]) + verdict, ", ".join(sorted({x["rule"] for x in found["rewrites"] if x["applied"]}))


if __name__ == "__main__":
    print(f"| {' | '.join(HEADER)} |\n|{'---|' * len(HEADER)}")
    faults = False
    for model_name in sys.argv[1:] or zoo.MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            cells = row(model_name, Path(scratch))
        print(f"| {' | '.join(cells)} |", flush=True)
        faults |= "DIFFERS" in " ".join(cells) or "UNKNOWN" in cells or "agrees" not in cells
    sys.exit(faults)
