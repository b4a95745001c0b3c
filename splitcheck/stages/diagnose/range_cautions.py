"""Warnings about the sizes that engines would be built for."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from splitcheck.graph import nodes
from splitcheck.report import Caution
from splitcheck.toolchain.partitioning.partition import Partitioner, Plan
from splitcheck.toolchain.partitioning.ranges import invented_maximum


def range_cautions(partitioner: Partitioner, plan: Plan) -> Iterator[Caution]:
    module, ranges = partitioner.lowered.module, partitioner.ranges
    for name, node in ranges.renamed(module).items() if ranges else ():
        yield Caution(
            "range-ignored",
            f"The range is applied here, but compile() ignores a torch_tensorrt.Input for an argument called "
            f"`{name}`, which it renames. Rename the argument, or export with Dim(min=..., max=...).",
            node.name,
        )
    bounds = ranges.symbol_bounds(module) if ranges else {}
    for node, index, size in _entering_engines(plan):
        if (most := invented_maximum(size, bounds)) is not None:
            message = _unbounded(module, node, index, size, most)
            yield Caution("unbounded-dimension", message, node.name, nodes.source(node))


def _entering_engines(plan: Plan) -> list[tuple[Node, int, torch.SymInt]]:
    """Each dynamic size once: the first node that brings it into an engine, and which of its dimensions it is."""
    found: dict[Any, tuple[Node, int, torch.SymInt]] = {}
    for part in (part for part in plan.parts if part.engine):
        inside = set(part.ops)
        for node in (read for read in part.reads if nodes.producer(read) not in inside):
            for index, size in nodes.dynamic_sizes(node).items():
                found.setdefault(size.node.expr, (node, index, size))
    return list(found.values())


def _unbounded(module: GraphModule, node: Node, index: int, size: torch.SymInt, most: int) -> str:
    name, exported = _input_dimension(module, size), nodes.exported_size(size)
    what = name or f"Dimension {index} of {node.name}, which enters an engine,"
    effect = "The engine will refuse anything larger."
    if exported and exported > most:
        effect = f"The exported size is {exported:,}, so compile() raises."
    remedy = "Bound it in the export: with Dim(max=...), or with torch._check where it depends on the data."
    if name and size.node.expr.is_Symbol:
        remedy = (
            "Export with Dim(max=...), or compile with a torch_tensorrt.Input and give the same sizes here: "
            f"--range {name}=MIN,OPT,MAX."
        )
    return f"{what} has no upper bound, so Torch-TensorRT invents one: {most:,}. {effect} {remedy}"


def _input_dimension(module: GraphModule, size: torch.SymInt) -> str | None:
    for node in module.graph.find_nodes(op="placeholder"):
        for index, own in enumerate(getattr(nodes.value(node), "shape", ())):
            if isinstance(own, torch.SymInt) and own.node.expr == size.node.expr:
                return f"{node.target}:{index}"
    return None
