"""Saving an example so that it can be committed: small, and with no path of the machine that made it."""

import re
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]


def save(model: torch.nn.Module, sample: torch.Tensor, path: str) -> None:
    program = torch.export.export(model.eval(), (sample,))
    program._example_inputs = None  # whole frames; splitcheck makes seeded ones from the metadata
    for node in program.graph.nodes:
        if trace := node.meta.get("stack_trace"):
            node.meta["stack_trace"] = re.sub(r'"[^"]*site-packages/', '"', trace).replace(f"{ROOT}/", "")
    torch.export.save(program, ROOT / path)
