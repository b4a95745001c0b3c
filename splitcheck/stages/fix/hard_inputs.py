"""Holding a rewrite to the operator that it replaces, on values that a model's sample inputs seldom have."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_symbols, free_unbacked_symbols
from torch.utils._pytree import tree_leaves, tree_map_only

from splitcheck.errors import raise_if_out_of_resources
from splitcheck.graph import nodes
from splitcheck.graph.dimensions import size_at
from splitcheck.graph.execution.cpu_kernels import Call
from splitcheck.graph.execution.difference import is_inexact
from splitcheck.graph.execution.on_host import run_graph
from splitcheck.graph.operator_kinds import INDEX_ARGUMENTS
from splitcheck.stages.fix.forms import Traced
from splitcheck.stages.fix.rule import Rule

_SPECIAL = (torch.nan, torch.inf, -torch.inf, 0.0, -0.0)
Sizes = dict[Any, int]
"""By symbol. A symbol that is missing has the size that it was exported with."""


def check_on_hard_inputs(node: Node, traced: Traced, rule: Rule, most_elements: int) -> bool:
    """Raises `Declined` where the rewrite differs. Returns whether the operator itself took any of the inputs."""
    assert rule.expected
    target: Any = node.target
    was_checked = False
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        for kind, sizes in _kinds(node, most_elements):
            torch.default_generator.manual_seed(0)
            values = {source: _made_up(source, kind, sizes, node) for source in node.all_input_nodes}
            if rule.valid_inputs:
                values |= rule.valid_inputs(node, values)
            try:
                expected = rule.expected(
                    Call(node, target, *nodes.filled(node, tree_map_only(Tensor, torch.clone, values)))
                )
            except (RuntimeError, IndexError, ValueError) as error:
                raise_if_out_of_resources(error)
                continue
            results = run_graph(traced.module, [values[x] if isinstance(x, Node) else x for x in traced.inputs])
            for index in _used(node):
                expected.error(index, results[index])
            was_checked = True
    return was_checked


def _kinds(node: Node, most_elements: int) -> Iterator[tuple[str, Sizes]]:
    yield from ((kind, {}) for kind in ("plain", "ties", "special", "channels last", "transposed"))
    if free_unbacked_symbols(nodes.value(node)):  # large values or sizes could make the result huge
        return
    if not is_inexact(nodes.value(node)):
        yield "large integers", {}
    if sizes := _largest_sizes(node, most_elements):
        yield "plain", sizes


def _largest_sizes(node: Node, most_elements: int) -> Sizes:
    """Each dynamic size at its upper bound, and then the largest halved until every tensor fits."""
    values = tree_leaves([nodes.value(touched) for touched in (node, *node.all_input_nodes)])
    shapes: list[Any] = [value.shape for value in values if isinstance(value, Tensor)]
    ranges = {
        symbol: size.node.shape_env.var_to_range[symbol] for size in chain(*shapes) for symbol in free_symbols(size)
    }
    sizes = {symbol: int(min(bounds.upper, most_elements)) for symbol, bounds in ranges.items()}
    while max(math.prod(size_at(size, sizes) for size in shape) for shape in shapes) > most_elements:
        halvable = [symbol for symbol in sizes if sizes[symbol] // 2 >= max(ranges[symbol].lower, 2)]
        if not halvable:
            return {}
        sizes[max(halvable, key=sizes.__getitem__)] //= 2
    return sizes


def _used(node: Node) -> Iterator[Any]:
    if isinstance(nodes.value(node), Tensor):
        yield 0
    else:
        yield from (user.args[1] for user in node.users if user.users)


def _made_up(source: Node, kind: str, sizes: Sizes, reader: Node) -> Any:
    recorded = nodes.value(source)
    if not isinstance(recorded, Tensor):
        return size_at(recorded, sizes)
    shape = [size_at(size, sizes) for size in recorded.shape]
    is_pointwise = torch.Tag.pointwise in getattr(reader.target, "tags", ())
    if is_inexact(recorded):
        values = _floats(shape, recorded.dtype, kind, is_pointwise)
    else:
        values = _integers(shape, recorded.dtype, kind, is_pointwise, _is_index(source, reader))
    if kind == "transposed" and values.ndim > 1:
        return values.mT.contiguous().mT
    if kind == "channels last" and values.ndim > 2:
        return values.movedim(1, -1).contiguous().movedim(-1, 1)
    return values


def _is_index(source: Node, reader: Node) -> bool:
    arguments = nodes.arguments(reader)
    return any(source in tree_leaves(arguments.get(name)) for name in INDEX_ARGUMENTS)


def _integers(shape: list[int], dtype: torch.dtype, kind: str, is_pointwise: bool, is_index: bool) -> Tensor:
    if kind == "large integers" and dtype in (torch.int32, torch.int64) and not is_index:
        near = 2**30 if dtype == torch.int32 else 2**55  # neighbours there are one number to a float
        return (torch.randint(-40, 40, shape) + near * (torch.randint(2, shape) * 2 - 1)).to(dtype)
    if dtype == torch.uint8 or (is_pointwise and kind == "plain" and dtype != torch.bool):
        return torch.randint(-300 if dtype.is_signed else 0, 300, shape).to(dtype)
    return torch.randint(1 if kind == "special" else 2, shape).to(dtype)  # these may be indices


def _floats(shape: list[int], dtype: torch.dtype, kind: str, is_pointwise: bool) -> Tensor:
    values = torch.randint(-3, 4, shape) / 2 if kind == "ties" else torch.randn(shape)
    if kind == "special" and values.numel():
        huge = torch.finfo(dtype).max ** 0.6  # its square overflows
        special = torch.tensor([*_SPECIAL, huge, -huge, 1 / huge] if is_pointwise else _SPECIAL)
        count = values.numel() if is_pointwise else len(special)  # more would make every sum NaN
        values.view(-1)[torch.randint(values.numel(), (count,))] = special[torch.arange(count) % len(special)]
    return values.to(dtype)
