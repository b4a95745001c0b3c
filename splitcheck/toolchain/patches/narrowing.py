"""Noting which operator's lowering takes sizes out of the range of a dynamic dimension.

Code that branches on a size, or makes an int of it, narrows it silently. The compiled model is then wrong at the other
sizes, or refuses them.
"""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.copying import shape_environment
from splitcheck.graph.dimensions import Dimension, dynamic_dimensions
from splitcheck.toolchain.blame import node_at_work
from splitcheck.toolchain.install.hooks import original
from splitcheck.toolchain.patches.scoped import replaced

_AMPLE = 4096
"""A dimension with no upper bound may be given one this large. Torch-TensorRT invents one of about that size."""


@contextmanager
def watched(program: ExportedProgram) -> Iterator[dict[int | None, str]]:
    """Yields a dict that gets what each operator did to a dimension, by the operator's position in the program."""
    dimensions = dynamic_dimensions(program)
    shapes = shape_environment(program.graph_module)
    narrowed: dict[int | None, str] = {}
    reported: set[Any] = set()
    last: Node | None = None

    def look() -> None:
        for name, dimension in dimensions.items():
            if dimension.symbol not in reported and (how := _narrowing(dimension, shapes)):
                reported.add(dimension.symbol)
                message = f"lowering {how.format(name)}, and it was exported for {dimension}"
                position = nodes.origin(last) if last else None
                narrowed[position] = f"{narrowed[position]}; {message}" if position in narrowed else message

    def before_guard(*args: Any) -> None:
        """torch calls this before it records a condition on sizes, so any change so far is the previous one's."""
        nonlocal last
        look()
        last = node_at_work([frame for frame, _ in traceback.walk_stack(sys._getframe())][::-1])
        check(*args)

    check: Any = original(shapes, "_check_frozen") if dimensions else None
    with replaced(shapes, "_check_frozen", before_guard) if dimensions else nullcontext():
        try:
            yield narrowed
        finally:
            look()


def _narrowing(dimension: Dimension, shapes: Any) -> str | None:
    size = shapes.replace(dimension.step * dimension.symbol + dimension.offset)
    bounds = shapes.bound_sympy(size)
    if bounds.lower == bounds.upper:
        if dimension.lowest == dimension.highest:
            return None
        return f"fixes {{}} at {bounds.lower}"
    if size.free_symbols != {dimension.symbol}:
        return "ties {} to another size"
    if bounds.lower > max(dimension.lowest, 2 * dimension.step + dimension.offset):  # torch never traces sizes 0 and 1
        return f"makes {{}} at least {bounds.lower}"
    if bounds.upper < (dimension.highest or _AMPLE):
        return f"makes {{}} at most {bounds.upper}"
    return None
