"""Warnings about the sizes that engines would be built for."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.fx import GraphModule, Node

from splitcheck.graph import nodes
from splitcheck.graph.cost import Cost
from splitcheck.graph.dimensions import size_at
from splitcheck.report import Caution
from splitcheck.toolchain.call.ranges import Ranges, invented_maximum
from splitcheck.toolchain.partitioning.partition import Partitioner, Plan

_MOST_ELEMENTS = 2**31


def range_cautions(partitioner: Partitioner, plan: Plan) -> Iterator[Caution]:
    module = partitioner.lowered.module
    ranges = partitioner.lowered.call.ranges
    for name, node in ranges.renamed(module).items():
        yield _ignored(name, node, ranges)
    for node, index, size in _entering_engines(plan):
        if (most := invented_maximum(size, ranges.symbol_bounds)) is not None:
            message = _unbounded(module, node, index, size, most)
            raises = (nodes.exported_size(size) or 0) > most
            yield Caution("unbounded-dimension", message, node.name, nodes.source(node), "compile" if raises else None)
    yield from _too_many_elements(plan, ranges.highest_symbols)


def _ignored(name: str, node: Node, ranges: Ranges) -> Caution:
    caution = Caution(
        "range-ignored",
        f"The range is applied here, but compile() ignores a torch_tensorrt.Input for an argument called "
        f"`{name}`, which it renames. Rename the argument, or export with Dim(min=..., max=...).",
        node.name,
    )
    for size in nodes.dynamic_sizes(node).values():
        most = invented_maximum(size, {})
        if most is not None and most < size_at(size, ranges.highest_symbols):
            message = f"{caution.message} As it is, Torch-TensorRT invents a bound of {most:,}, and raises past that."
            return replace(caution, message=message, raises="compile" if size_at(size, {}) > most else "call")
    return caution


def _too_many_elements(plan: Plan, top: dict[Any, int]) -> Iterator[Caution]:
    """For one node: a convolution, if any touches such a tensor."""
    cost = Cost(top)
    largest = {node: max(map(cost.elements, (node, *node.all_input_nodes))) for node in plan.ops(engine=True)}
    too_large = [node for node, elements in largest.items() if elements >= _MOST_ELEMENTS]
    if not too_large:
        return
    node = max(too_large, key=lambda other: ("conv" in nodes.op_name(other), largest[other]))
    message = (
        f"At the top of its range, a tensor of {nodes.op_name(node)} has {largest[node]:,} elements. TensorRT may "
        "refuse 2³¹ or more, as 10.9 does in a convolution. Lower the range, with Dim(max=...) or --range."
    )
    yield Caution("too-many-elements", message, node.name, nodes.source(node))


def _entering_engines(plan: Plan) -> list[tuple[Node, int, torch.SymInt]]:
    """Each dynamic size once: the first node that brings it into an engine, and which of its dimensions it is."""
    found: dict[Any, tuple[Node, int, torch.SymInt]] = {}
    engines = [part for part in plan.parts if part.engine]
    for part in engines:
        inside = set(part.ops)
        entering = [node for node in part.reads if nodes.producer(node) not in inside]
        for node in entering:
            for index, size in nodes.dynamic_sizes(node).items():
                found.setdefault(size.node.expr, (node, index, size))
    return list(found.values())


def _unbounded(module: GraphModule, node: Node, index: int, size: torch.SymInt, most: int) -> str:
    name = _input_dimension(module, size)
    exported = nodes.exported_size(size)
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
