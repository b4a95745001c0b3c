"""The sizes that engines are built for: the user's ranges, the exported ones, or those that Torch-TensorRT invents."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from splitcheck.core.jobs import Range
from splitcheck.errors import UsageError
from splitcheck.graph import dimensions, nodes
from splitcheck.graph.dimensions import Dimension
from splitcheck.report import SizeRange
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.upstream import has, upstream
from splitcheck.toolchain.patches.sizes import optimum_left_out

SymbolBounds = dict[object, tuple[int, int]]


class Ranges:
    """What `compile()` is told of a program's inputs."""

    def __init__(self, program: ExportedProgram, given: Mapping[str, Range]) -> None:
        self._dimensions = dimensions.dynamic_dimensions(program)
        self._by_symbol: dict[Any, Range] = {}
        self._inputs = nodes.user_inputs(program)
        self._signature = program.graph_signature
        self.notes: list[str] = []
        for name, sizes in given.items():
            self._add(name, dimensions.named(name, self._dimensions), sizes)
        self._optima = {symbol: optimum for symbol, (_, optimum, _) in self._by_symbol.items()}
        if given and not has(Hook.USER_RANGES):
            self._by_symbol = {}
            self.notes = ["The ranges have no effect: before 2.14, Torch-TensorRT takes them from the export alone."]
        for node in filter(self.is_given_for, self._inputs):
            self._require_bounds(node)

    def is_given_for(self, node: Node) -> bool:
        """Whether the user gave a range for one of this input's dimensions."""
        own = (self._dimensions.get(f"{node.name}:{axis}") for axis in nodes.dynamic_sizes(node))
        return any(dimension and dimension.symbol in self._by_symbol and not dimension.is_derived for dimension in own)

    def profile(self, node: Node, as_bare_engine: bool = False) -> dict[str, list[int]]:
        """The shapes of an input that the engines are built for, as `torch_tensorrt.Input` takes them.

        Only a bare engine is tuned for the user's optimum. `compile()` takes the exported size.
        """
        lowest, highest = self.ends
        tuned = {symbol: min(size, highest[symbol]) for symbol, size in self._optima.items() if as_bare_engine}
        sizes = {"min_shape": lowest, "opt_shape": tuned, "max_shape": highest}
        return {name: [dimensions.size_at(size, at) for size in nodes.value(node).shape] for name, at in sizes.items()}

    @property
    def ends(self) -> tuple[dict[Any, int], dict[Any, int]]:
        """The value of each symbol at the bottom of its range, and at the top."""
        lowest: dict[Any, int] = {}
        highest: dict[Any, int] = {}
        for name, dimension in sorted(self._dimensions.items(), key=lambda item: item[1].is_derived):
            least, most = self.built_for(name)
            lowest.setdefault(dimension.symbol, dimension.symbol_at(least))
            highest.setdefault(dimension.symbol, dimension.symbol_at(most))
        return lowest, highest

    def taken(self, name: str) -> SizeRange:
        """The sizes of a dynamic dimension that the compiled model takes."""
        dimension = self._dimensions[name]
        if dimension.is_derived:
            lowest = max(dimension.lowest, dimension.step + dimension.offset)
            return SizeRange(lowest, dimension.highest, dimension.step)
        if dimension.symbol in self._by_symbol:
            lowest, _, highest = self._by_symbol[dimension.symbol]
            return SizeRange(lowest, highest)
        return SizeRange(dimension.lowest if dimension.lowest > 2 else 1, dimension.highest)  # torch records 1 as 2

    def built_for(self, name: str) -> tuple[int, int]:
        """The least and the largest size that the engines are built for. Torch-TensorRT invents a missing bound."""
        taken = self.taken(name)
        if taken.max is not None:
            return taken.min, taken.max
        owner, _, axis = name.rpartition(":")
        (node,) = (node for node in self._inputs if node.name == owner)
        invented = invented_maximum(nodes.value(node).shape[int(axis)], {})
        return taken.min, max(invented or 0, self._dimensions[name].exported)

    @property
    def highest_symbols(self) -> dict[Any, int]:
        """The value of each symbol at the top of its range. One with no bound is left out."""
        tops = {name: self.taken(name).max for name in self._dimensions}
        return {own.symbol: own.symbol_at(top) for name, own in self._dimensions.items() if (top := tops[name])}

    def signature(self, lowered: GraphModule) -> Any:
        """The program's signature, with each input under the name that Torch-TensorRT looks for."""
        signature = copy.deepcopy(self._signature)
        for old, node in self.renamed(lowered).items():
            signature.replace_all_uses(old, node.name)
        return signature

    def renamed(self, lowered: GraphModule) -> dict[str, Node]:
        """Inputs with a range whose name Python reserves, such as `input`. `compile()` loses track of those."""
        ranged = [node.name for node in self._inputs if self.is_given_for(node)]
        placeholders = lowered.graph.find_nodes(op="placeholder")
        return {node.target: node for node in placeholders if node.target in ranged and node.name != node.target}

    @property
    def symbol_bounds(self) -> SymbolBounds:
        """The user's own."""
        return {symbol: (least, most) for symbol, (least, _, most) in self._by_symbol.items()}

    def _add(self, name: str, dimension: Dimension, sizes: Range) -> None:
        least, _, most = sizes
        if dimension.is_derived:
            self.notes.append(
                f"The range of {name} has no effect: Torch-TensorRT takes the range of a derived dimension from the "
                f"export, which has {dimension}."
            )
        elif dimension.highest and (most > dimension.highest or max(least, 2) < dimension.lowest):  # export skips 1
            raise UsageError(f"The range of {name}, {least} to {most}, is outside the exported one, {dimension}.")
        elif not least <= dimension.exported <= most:
            raise UsageError(
                f"The range of {name}, {least} to {most}, must hold the exported size, {dimension.exported}: "
                "Torch-TensorRT takes that as the optimum. Widen the range, or export at a size inside it."
            )
        elif self._by_symbol.setdefault(dimension.symbol, sizes) != sizes:
            raise UsageError(f"{name} was exported as equal to another dimension, and has another range. Give one.")

    def _require_bounds(self, node: Node) -> None:
        for name in (f"{node.name}:{axis}" for axis in nodes.dynamic_sizes(node)):
            if name in self._dimensions and not self._dimensions[name].is_derived and self.taken(name).max is None:
                raise UsageError(
                    f"{name} has no upper bound either. A torch_tensorrt.Input needs one, so give it a range."
                )


def invented_maximum(size: torch.SymInt, symbol_bounds: SymbolBounds) -> int | None:
    """The largest size that an engine takes, where Torch-TensorRT knows no bound and makes one up."""
    if not has(Hook.INVENTED_RANGES):
        return None
    common = upstream("dynamo.partitioning.common")
    bounds = {"user_symbol_bounds": symbol_bounds} if has(Hook.USER_RANGES) else {}
    if common.extract_var_range_info(size, **bounds)["max"] is not None:
        return None
    with optimum_left_out():
        return int(common.construct_dynamic_input([size], torch.bool, **bounds).shape["max_shape"][0])
