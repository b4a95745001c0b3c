"""Holding a rewrite to the operator that it replaces, on values that a model's sample inputs seldom have."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_aggregate
from torch.utils._pytree import tree_map_only

from splitcheck import nodes
from splitcheck.execution.cpu_kernels import Call
from splitcheck.execution.on_host import run_graph
from splitcheck.rewrite.forms import Traced
from splitcheck.rewrite.rule import Expected

_ANY_SIZE = 7
"""For a size that depends on the data."""
_SPECIAL = (torch.nan, torch.inf, -torch.inf, 0.0, -0.0)


def check_on_hard_inputs(node: Node, traced: Traced, expect: Callable[[Call], Expected]) -> None:
    """Raises `Declined`. Inputs that the operator itself refuses say nothing."""
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        for kind in ("plain", "ties", "special"):
            torch.default_generator.manual_seed(0)
            values = {each: _made_up(nodes.value(each), kind, node) for each in node.all_input_nodes}
            try:
                expected = expect(_call(node, tree_map_only(Tensor, torch.clone, values)))
            except (RuntimeError, IndexError, ValueError):
                continue
            results = run_graph(traced.module, [values[x] if isinstance(x, Node) else x for x in traced.inputs])
            for index in _used(node):
                expected.error(index, results[index])


def _call(node: Node, values: dict[Node, Any]) -> Call:
    def on_host(each: Any) -> Any:
        return values[each] if isinstance(each, Node) else torch.device("cpu") if type(each) is torch.device else each

    target: Any = node.target
    return Call(node, target, *map_aggregate((node.args, node.kwargs), on_host))


def _used(node: Node) -> Iterator[Any]:
    if isinstance(nodes.value(node), Tensor):
        yield 0
    else:
        yield from (user.args[1] for user in node.users if user.users)


def _made_up(recorded: Any, kind: str, node: Node) -> Any:
    if not isinstance(recorded, Tensor):
        return _size(recorded)
    shape, dtype = list(map(_size, recorded.shape)), recorded.dtype
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
    if dtype == torch.uint8 or (is_pointwise and kind == "plain" and not dtype.is_floating_point):
        return torch.randint(-300 if dtype.is_signed else 0, 300 if dtype != torch.bool else 2, shape).to(dtype)
    if not dtype.is_floating_point and not dtype.is_complex:  # these may be indices
        return torch.randint(1 if kind == "special" else 2, shape).to(dtype)
    values = torch.randint(-3, 4, shape) / 2 if kind == "ties" else torch.randn(shape)
    if kind == "special" and values.numel():
        huge = torch.finfo(dtype).max ** 0.6  # its square overflows
        special = torch.tensor([*_SPECIAL, huge, -huge, 1 / huge] if is_pointwise else _SPECIAL)
        count = values.numel() if is_pointwise else len(special)  # more would make every sum NaN
        values.view(-1)[torch.randint(values.numel(), (count,))] = special[torch.arange(count) % len(special)]
    return values.to(dtype)


def _size(size: Any) -> Any:
    if not isinstance(size, torch.SymInt | torch.SymFloat | torch.SymBool):
        return size
    expression = size.node.expr
    anyhow = expression.subs(dict.fromkeys(expression.free_symbols, _ANY_SIZE))
    return size.node.pytype(anyhow if size.node.hint is None else size.node.hint)
