"""The dynamic dimensions of a program's inputs, which users name as INPUT:DIMENSION."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_symbols

from splitcheck.errors import UsageError, suggestion
from splitcheck.graph import nodes
from splitcheck.report import SizeRange


@dataclass(frozen=True)
class Dimension:
    """Its size is `step * symbol + offset`. Only a derived one, such as `32 * Dim("rows")`, has a step or an offset."""

    symbol: Any
    step: int
    offset: int
    exported: int
    lowest: int
    highest: int | None

    @property
    def is_derived(self) -> bool:
        return (self.step, self.offset) != (1, 0)

    def symbol_at(self, size: int) -> int:
        return (size - self.offset) // self.step

    def size_for(self, symbol: int) -> int:
        return self.step * symbol + self.offset

    def takes(self, size: int) -> bool:
        lowest = 1 if self.lowest == 2 else self.lowest  # torch records a least of 1 as 2
        return lowest <= size <= (self.highest or size) and (size - self.offset) % self.step == 0

    def __str__(self) -> str:
        return str(SizeRange(self.lowest, self.highest, self.step))


def dynamic_dimensions(program: ExportedProgram) -> dict[str, Dimension]:
    return {
        f"{node.name}:{index}": found
        for node in nodes.user_inputs(program)
        for index, size in enumerate(getattr(nodes.value(node), "shape", ()))
        if isinstance(size, torch.SymInt) and (found := _dimension(size))
    }


def sizes_of(inputs: list[Any], program: ExportedProgram) -> dict[str, int]:
    """The size that flat inputs have in each dimension."""
    pairs = zip(nodes.user_inputs(program), inputs, strict=True)
    shapes = {node.name: value.shape for node, value in pairs if isinstance(value, torch.Tensor)}
    return {f"{name}:{axis}": size for name, shape in shapes.items() for axis, size in enumerate(shape)}


def symbols_of(inputs: list[Any], program: ExportedProgram) -> dict[Any, int]:
    """The value that flat inputs give each symbol."""
    sizes = sizes_of(inputs, program)
    return {found.symbol: found.symbol_at(sizes[name]) for name, found in dynamic_dimensions(program).items()}


@contextmanager
def sizes_named(program: ExportedProgram) -> Iterator[None]:
    """Within the block, tensors are described by input and axis. Of several that share a size, the first names it."""
    names: dict[str, str] = {}
    for name, dimension in sorted(dynamic_dimensions(program).items(), key=lambda item: item[1].is_derived):
        names.setdefault(str(dimension.step * dimension.symbol + dimension.offset), name)
        shifted = f"({name}{-dimension.offset:+})" if dimension.offset else name
        names.setdefault(str(dimension.symbol), shifted if dimension.step == 1 else f"({shifted}/{dimension.step})")
    for node in nodes.user_inputs(program):
        if isinstance(nodes.value(node), torch.SymInt):
            names.setdefault(str(nodes.value(node)), node.name)
    token = nodes.SIZE_NAMES.set(names)
    try:
        yield
    finally:
        nodes.SIZE_NAMES.reset(token)


def named(name: str, dimensions: dict[str, Dimension]) -> Dimension:
    if name not in dimensions:
        hint = suggestion(name, dimensions) if dimensions else " The model has none."
        raise UsageError(f"'{name}' is not a dynamic dimension of an input.{hint}")
    return dimensions[name]


def has_derived_sizes(program: ExportedProgram) -> bool:
    return any(dimension.is_derived for dimension in dynamic_dimensions(program).values())


def size_at(size: Any, chosen: Mapping[Any, int]) -> Any:
    """A size as a number: with the chosen value of each symbol, else the exported one, and 7 for one from the data."""
    if not isinstance(size, torch.SymInt | torch.SymFloat | torch.SymBool):
        return size
    known = size.node.expr.subs(chosen).subs(_exported_sizes(size.node.shape_env))
    return size.node.pytype(known.subs(dict.fromkeys(known.free_symbols, 7)))


def symbol_ranges(holders: Iterable[Node]) -> dict[Any, Any]:
    """torch's bounds of each symbol in the sizes of the nodes' values."""
    sizes: list[Any] = [size for size in nodes.sizes_in(holders) if isinstance(size, torch.SymInt)]
    return {symbol: size.node.shape_env.var_to_range[symbol] for size in sizes for symbol in free_symbols(size)}


def _exported_sizes(shapes: Any) -> dict[Any, Any]:
    """torch's own table of the value that each symbol was exported with. torch 2.9 calls it otherwise."""
    table: dict[Any, Any] = shapes.backed_var_to_val if hasattr(shapes, "backed_var_to_val") else shapes.var_to_val
    return table


def _dimension(size: Any) -> Dimension | None:
    """The dimension of a symbolic size. None for a size that follows from several others."""
    expression = size.node.expr
    exported = nodes.exported_size(size)
    if len(expression.free_symbols) != 1 or exported is None:
        return None
    (symbol,) = expression.free_symbols
    step = expression.coeff(symbol)
    offset = expression.coeff(symbol, 0)
    if not (step.is_Integer and offset.is_Integer and step > 0):
        return None
    return Dimension(symbol, int(step), int(offset), exported, *bounds_of(size))


def bounds_of(size: Any) -> tuple[int, int | None]:
    """The least and the largest value of a symbolic size. The second is None where there is no bound."""
    bounds = size.node.shape_env.bound_sympy(size.node.expr)
    lowest = int(bounds.lower) if abs(bounds.lower) < 2**62 else 0
    highest = int(bounds.upper) if abs(bounds.upper) < 2**62 else None
    return lowest, highest
