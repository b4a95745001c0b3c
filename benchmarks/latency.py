"""The estimate of --gpu beside published TensorRT latencies: python -m benchmarks.latency

Each row of published_latencies.csv names its source, and what was assumed where the source is silent. The models have
no weights, and nothing is downloaded. It prints the tables of docs/reference/estimate.md.
"""

import csv
import functools
from collections import defaultdict
from pathlib import Path

import torch
import torchvision
import transformers
from torch.export import ExportedProgram

import splitcheck
from splitcheck.core.gpus import Span
from splitcheck.report.human_text import span

EXAMPLES = Path(__file__).parents[1] / "examples"
PAIRS = {"resize_small": (0.35, 0.18), "resize_1080p": (1.31, 0.80)}
"""Milliseconds when split and as one engine, as reported in pytorch/TensorRT#5024."""
GPUS_FOR_PAIRS = ("t4", "a10", "rtx-4090", "a100", "h100")
"""The GPU of those timings is unknown."""


def exported(name: str, dtype: torch.dtype, batch: int, size: int) -> ExportedProgram:
    with torch.device("meta"):
        if name == "bert_base":
            net = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)
            sample = torch.zeros(batch, size, dtype=torch.int64, device="cpu")
        else:
            net = torchvision.models.get_model(name)
            sample = torch.empty(batch, 3, size, size, dtype=dtype, device="cpu")
    net = net.to(dtype).to_empty(device="cpu").eval().requires_grad_(False)
    for buffer in net.buffers():  # lowering uses some as indices
        buffer.zero_()
    return torch.export.export(net, (sample,))


@functools.cache
def estimated(name: str, dtype: torch.dtype, batch: int, size: int, gpu: str) -> Span:
    report = splitcheck.audit(exported(name, dtype, batch, size), "stock", gpu=gpu)
    return report.models[0].results[0].estimate.total_ms


def is_inside(published: float, ms: Span) -> bool:
    return ms[0] <= published <= ms[1]


def marked(published: float, ms: Span) -> str:
    return f"{published:.3g}" if is_inside(published, ms) else f"**{published:.3g}**"


def architectures() -> None:
    """An INT8 row gets the estimate for float16, since no gain is claimed."""
    with Path(__file__).with_name("published_latencies.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    cells: dict[str, dict[str, str]] = defaultdict(lambda: dict.fromkeys(("float32", "float16", "int8"), ""))
    inside = 0
    for row in rows:
        dtype = torch.float32 if row["precision"] == "float32" else torch.float16
        ms = estimated(row["model"], dtype, int(row["batch"]), int(row["size"]), row["gpu"])
        published = float(row["ms"])
        inside += is_inside(published, ms)
        cell = marked(published, ms) + ("" if row["precision"] == "int8" else f" ({span(ms).replace(' to ', '-')})")
        cells[f"{row['model']} {row['batch']}×{row['size']} | {row['gpu']}"][row["precision"]] = cell
    for label, by_precision in cells.items():
        print(f"| {label} | {' | '.join(by_precision.values())} |")
    print(f"{inside} of {len(rows)} are inside their range")


def pairs() -> None:
    for name, (split, fused) in PAIRS.items():
        for gpu in GPUS_FOR_PAIRS:
            report = splitcheck.audit(EXAMPLES / f"{name}.pt2", "stock", min_block_size=1, gpu=gpu)
            estimate = report.models[0].results[0].estimate
            sides = (split, estimate.total_ms), (fused, estimate.fused_ms)
            print(f"| {name} | {gpu} |", *(f"{marked(published, ms)} ({span(ms)}) |" for published, ms in sides))


if __name__ == "__main__":
    architectures()
    pairs()
