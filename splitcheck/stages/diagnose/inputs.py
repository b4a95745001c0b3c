"""A model's inputs, as a report records them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from splitcheck.graph import nodes
from splitcheck.graph.dimensions import bounds_of, dynamic_dimensions
from splitcheck.report import Input, SizeRange
from splitcheck.toolchain.call.ranges import Ranges


def described_inputs(program: ExportedProgram, ranges: Ranges) -> Iterator[Input]:
    inputs = nodes.user_inputs(program)
    positional = tree_leaves(nodes.as_call(program, inputs)[0])
    dynamic = _dynamic_sizes(program, ranges)
    for node in inputs:
        position = positional.index(node) if node in positional else None
        yield replace(_described(node, dynamic), position=position)


def _dynamic_sizes(program: ExportedProgram, ranges: Ranges) -> dict[str, SizeRange]:
    first_with: dict[Any, str] = {}
    sizes = {}
    for name, dimension in dynamic_dimensions(program).items():
        sizes[name] = replace(ranges.taken(name), tied_to=first_with.get(dimension.symbol))
        first_with.setdefault(dimension.symbol, name)
    return sizes


def _described(node: Node, dynamic: dict[str, SizeRange]) -> Input:
    value = nodes.value(node)
    if isinstance(value, torch.SymInt):
        return Input(node.name, "int", (_range_of(value),))
    if not isinstance(value, torch.Tensor):
        return Input(node.name, type(value).__name__, value=repr(value))
    sizes = (dynamic.get(f"{node.name}:{axis}") or _range_of(size) for axis, size in enumerate(value.shape))
    return Input(node.name, nodes.dtype_name(value.dtype), tuple(sizes))


def _range_of(size: int | torch.SymInt) -> SizeRange:
    if isinstance(size, int):
        return SizeRange(size, size)
    return SizeRange(*bounds_of(size))
