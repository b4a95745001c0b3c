"""Comparing the compiled model's outputs and written buffers with the original's."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from splitcheck.graph import nodes
from splitcheck.graph.execution.difference import is_inexact, pieces
from splitcheck.graph.execution.on_host import Outcome
from splitcheck.graph.interface import output_names
from splitcheck.report import Output
from splitcheck.stages.verify.closeness import like

LIMITS = {torch.float16: 0.01, torch.bfloat16: 0.05, None: 0.001}
"""On the relative error of an output, by the half-precision type that the model computes in."""


@dataclass(frozen=True)
class Compared:
    node: Node
    """The original's node that gives the output."""
    output: Output
    is_exact_kind: bool
    """It holds indices or truth values, of which none may differ."""
    is_all_nan: bool

    def fault(self, limit: float, limit_is_the_users: bool) -> str | None:
        name, error = self.output.name, self.output.relative_error
        if self.output.non_finite:
            return f"{name} has {self.output.non_finite:,} values that are NaN or infinite, and should not be"
        if error is None:
            return f"{name} has another shape than the original's, or lacks a NaN or an infinity that it has"
        if self.is_exact_kind and error > (limit if limit_is_the_users else 0):
            return f"{error:.2%} of the values of {name} differ"
        return f"{name} has a relative error of {error:.2g}, and the limit is {limit:g}" if error > limit else None


def compare(program: ExportedProgram, expected: Outcome, actual: Outcome) -> list[Compared]:
    """`actual.buffers` has only those that the compiled model writes to."""
    specs, results = program.graph_signature.output_specs, tree_leaves(program.graph.output_node().args[0])
    makers = [node for spec, node in zip(specs, results, strict=True) if spec.kind == OutputKind.USER_OUTPUT]
    names = output_names(program.call_spec.out_spec)
    rows = list(zip(names, makers, expected.outputs, actual.outputs, strict=False))
    for node in program.graph.find_nodes(op="placeholder"):
        if (name := program.graph_signature.inputs_to_buffers.get(node.name)) in actual.buffers:
            rows.append((f"buffer {name}", writer(node), expected.buffers[name], actual.buffers[name]))
    return [_compared(*row) for row in rows if isinstance(row[1], Node) and isinstance(row[2], Tensor)]


def writer(written: Node) -> Node:
    """The first operator that writes to an input, or to what is made of it, such as a view."""
    reached = [written]
    for node in reached:
        reached += [user for user in node.users if user.args and user.args[0] is node]
    return next(filter(nodes.writes_in_place, reached), next(iter(written.users), written))


def _compared(name: str, node: Node, expected: Tensor, value: Any) -> Compared:
    actual = like(value, torch.as_tensor(value))
    expected, own, was = like(expected, actual), nodes.dtype_name(torch.as_tensor(value).dtype), nodes.dtype(node)
    is_exact_kind = not is_inexact(expected) and expected.dtype != torch.uint8
    if expected.shape != actual.shape:
        error, non_finite = None, 0
    elif is_exact_kind:
        error, non_finite = int((expected != actual).sum()) / max(expected.numel(), 1), 0
    else:
        error, non_finite = relative_error(expected, actual)
    changed = nodes.dtype_name(was) if was and nodes.dtype_name(was) != own else None
    is_all_nan = bool(expected.numel() and expected.isnan().all())
    return Compared(node, Output(name, own, error, non_finite, changed), is_exact_kind, is_all_nan)


def relative_error(expected: Tensor, actual: Tensor) -> tuple[float | None, int]:
    """In the L2 norm, and how many values are newly NaN or infinite. There is no figure where finite places differ."""
    squares, new, lost = torch.zeros(3, dtype=torch.float64), 0, 0
    wide = torch.complex128 if expected.is_complex() or actual.is_complex() else torch.float64
    for a, b in ((a.to(wide), b.to(wide)) for a, b in pieces(expected, actual)):
        if not (a + b).sum().isfinite():
            is_same = (a == b) | (a.isnan() & b.isnan())
            new, lost = new + int((~b.isfinite() & ~is_same).sum()), lost + int((~a.isfinite() & b.isfinite()).sum())
            a, b = (side[a.isfinite() & b.isfinite()] for side in (a, b))
        squares += torch.stack([side.norm() ** 2 for side in (a - b, a, b)])
    error, size, own_size = squares.tolist()
    figure = math.sqrt(error / (size or own_size)) if error else 0.0
    return (None if new or lost or not math.isfinite(figure) else figure), new
