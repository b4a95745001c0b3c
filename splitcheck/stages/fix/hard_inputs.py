"""Holding a rewrite to the nodes that it replaces, on values that a model's sample inputs seldom have."""

import contextlib
import enum
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from splitcheck.graph import nodes
from splitcheck.graph.dimensions import size_at, symbol_ranges
from splitcheck.graph.execution.cpu_kernels import CannotRun
from splitcheck.graph.execution.difference import is_inexact
from splitcheck.graph.execution.inputs import Symbols
from splitcheck.graph.operator_kinds import INDEX_ARGUMENTS, is_pointwise
from splitcheck.stages.fix.check import SideBySide
from splitcheck.stages.fix.editor import Draft, Editor, Place, RuleAt
from splitcheck.stages.fix.excerpts import Excerpt
from splitcheck.stages.fix.forms import edit_at
from splitcheck.stages.fix.rule import Rule
from splitcheck.stages.verify.cases import Case

_LARGEST_IN_AN_AUDIT = 2**26
"""Bytes. An audit reads no weights, so it makes up no inputs of their size. `fix` does."""
_ENOUGH_VALUES = 128
_MOST_DRAWS = 4
"""A small tensor is drawn several times, until enough values have been seen."""
_NOT_FINITE = (torch.nan, torch.inf, -torch.inf)
_ORDINARY = (0.0, -0.0, 1.0, -1.0, 2.5)


class _Kind(enum.Enum):
    PLAIN = enum.auto()
    TIES = enum.auto()
    FEW_SPECIAL = enum.auto()
    """More would make every sum NaN."""
    MANY_SPECIAL = enum.auto()
    CHANNELS_LAST = enum.auto()
    TRANSPOSED = enum.auto()
    HUGE = enum.auto()
    TINY = enum.auto()
    FROM_THE_END = enum.auto()
    """Some indices are negative."""


class HardInputs:
    """Checks each rewrite once, however many nodes it is the same at."""

    def __init__(self, is_fixing: bool) -> None:
        self._is_fixing = is_fixing
        self._why_unchecked: dict[Hashable, str | None] = {}

    def check(self, rule: Rule, node: Node) -> str | None:
        """Raises `Declined` where the rewrite differs. Returns why it could not be checked, if so."""
        span = rule.span(node)
        calls = [(member.target, map_arg((member.args, member.kwargs), nodes.value)) for member in span]
        results_read = [user.args[1] for user in node.users if user.target in nodes.RELAYS and user.users]
        key = rule, repr((calls, results_read))
        if key not in self._why_unchecked:
            self._why_unchecked[key] = self._check(rule, node, Excerpt(span))
        return self._why_unchecked[key]

    def _check(self, rule: Rule, node: Node, excerpt: Excerpt) -> str | None:
        touched = [*excerpt.inputs, *excerpt.members]
        if not self._is_fixing and any((x.bytes or 0) > _LARGEST_IN_AN_AUDIT for x in nodes.tensors(*touched)):
            return "its tensors are too large for an audit"
        rewritten = _rewritten(excerpt, rule, node)
        why_unchecked: str | None = "the operator refuses made-up inputs"
        with torch.random.fork_rng(devices=[]):
            for seed, (kind, sizes) in enumerate(_draws(node, touched, 2**24 if self._is_fixing else 2**16)):
                torch.default_generator.manual_seed(seed)
                values = {source: _made_up(source, kind, sizes, excerpt.members) for source in excerpt.inputs}
                values |= rule.valid_inputs(node, values)
                with contextlib.suppress(CannotRun):  # only the original raises that
                    SideBySide(excerpt.program, rewritten, Case(kind.name, list(values.values()))).run_draft()
                    why_unchecked = None
        return why_unchecked


def _rewritten(excerpt: Excerpt, rule: Rule, node: Node) -> Draft:
    editor = Editor(excerpt.program)
    step = RuleAt(Place(excerpt.copies[node]), rule.name)
    copy = editor.node_at(step.place)
    edit = copy and edit_at(copy, rule)
    assert edit
    editor.apply(step, edit)
    return editor.finish()


def _draws(node: Node, touched: Sequence[Node], most_elements: int) -> Iterator[tuple[_Kind, Symbols]]:
    ranges = symbol_ranges(touched)
    draws = min(_MOST_DRAWS, math.ceil(_ENOUGH_VALUES / max(_most_elements(touched, {}), 1)))
    kinds = [_Kind.PLAIN, _Kind.TIES, _Kind.FEW_SPECIAL, _Kind.MANY_SPECIAL] * draws
    yield from ((kind, {}) for kind in (*kinds, _Kind.CHANNELS_LAST, _Kind.TRANSPOSED))
    if any(_is_index(source, reader) for source in touched for reader in source.users if reader in touched):
        yield _Kind.FROM_THE_END, {}
    if from_the_data := {symbol: int(max(ranges[symbol].lower, 0)) for symbol in free_unbacked_symbols([*ranges])}:
        yield _Kind.PLAIN, from_the_data  # a mask may pick nothing
    if free_unbacked_symbols(nodes.value(node)):  # large values or sizes could make the result huge
        return
    if is_pointwise(node) or not is_inexact(nodes.value(node)):  # a sum of squares overflows on a GPU anyway
        yield from ((_Kind.HUGE, {}), (_Kind.TINY, {}))
    if ranges:
        yield _Kind.PLAIN, {symbol: int(max(bounds.lower, 1)) for symbol, bounds in ranges.items()}
        yield _Kind.PLAIN, _largest_sizes(touched, ranges, most_elements)


def _most_elements(touched: Sequence[Node], sizes: Symbols) -> int:
    return max((size_at(tensor.numel(), sizes) for tensor in nodes.results(*touched)), default=1)


def _largest_sizes(touched: Sequence[Node], ranges: dict[Any, Any], most_elements: int) -> Symbols:
    """Each dynamic size as near its upper bound as the highest cap allows under which every tensor fits."""
    caps = (most_elements >> halvings for halvings in range(most_elements.bit_length() - 1))
    capped = ({symbol: int(max(min(to.upper, cap), to.lower)) for symbol, to in ranges.items()} for cap in caps)
    return next((sizes for sizes in capped if _most_elements(touched, sizes) <= most_elements), {})


def _made_up(source: Node, kind: _Kind, sizes: Symbols, members: Sequence[Node]) -> Any:
    recorded = nodes.value(source)
    if not isinstance(recorded, Tensor):
        return size_at(recorded, sizes)
    shape = [size_at(size, sizes) for size in recorded.shape]
    readers = [user for user in source.users if user in members]
    if recorded.is_complex():
        values = torch.view_as_complex(_floats([*shape, 2], recorded.dtype.to_real(), kind))
    elif recorded.is_floating_point():
        values = _floats(shape, recorded.dtype, kind)
    elif any(_is_index(source, reader) for reader in readers):
        indices = {_Kind.FEW_SPECIAL: [0], _Kind.FROM_THE_END: [-1, 0]}.get(kind, [0, 1])
        values = _among(indices, shape, recorded.dtype)
    else:
        values = _integers(shape, recorded.dtype, kind, all(map(is_pointwise, readers)))
    if kind == _Kind.TRANSPOSED and values.ndim > 1:
        return values.mT.contiguous().mT
    if kind == _Kind.CHANNELS_LAST and values.ndim > 2:
        return values.movedim(1, -1).contiguous().movedim(-1, 1)
    return values


def _is_index(source: Node, reader: Node) -> bool:
    arguments = nodes.arguments(reader) if nodes.packet(reader) else {}
    return any(source in tree_leaves(arguments.get(name)) for name in INDEX_ARGUMENTS)


def _integers(shape: list[int], dtype: torch.dtype, kind: _Kind, takes_any: bool) -> Tensor:
    if kind == _Kind.HUGE and dtype in (torch.int32, torch.int64):
        near = 2**30 if dtype == torch.int32 else 2**55  # neighbours there are one number to a float
        return (torch.randint(-40, 40, shape) + near * (torch.randint(2, shape) * 2 - 1)).to(dtype)
    if dtype == torch.uint8 and kind == _Kind.MANY_SPECIAL:
        return _among([0, 1, 127, 128, 254, 255], shape, dtype)
    if dtype == torch.uint8 or (takes_any and kind == _Kind.PLAIN and dtype != torch.bool):
        return torch.randint(-300 if dtype.is_signed else 0, 300, shape).to(dtype)
    return torch.randint(1 if kind == _Kind.FEW_SPECIAL else 2, shape).to(dtype)  # these may be counts or classes


def _floats(shape: list[int], dtype: torch.dtype, kind: _Kind) -> Tensor:
    huge = torch.finfo(dtype).max ** 0.6  # its square overflows
    if kind == _Kind.TIES:
        return (torch.randint(-3, 4, shape) / 2).to(dtype)
    if kind == _Kind.MANY_SPECIAL:
        return _among([*_NOT_FINITE, *_ORDINARY], shape, dtype)
    scale = {_Kind.HUGE: huge, _Kind.TINY: 1 / huge}.get(kind, 1)
    values: Tensor = torch.randn(shape, dtype=torch.promote_types(dtype, torch.float32)) * scale
    if kind == _Kind.FEW_SPECIAL and values.numel():
        special = torch.tensor([*_NOT_FINITE, 0.0, -0.0], dtype=values.dtype)
        values.view(-1)[torch.randint(values.numel(), special.shape)] = special
    return values.to(dtype)


def _among(choices: list[Any], shape: list[int], dtype: torch.dtype) -> Tensor:
    return torch.tensor(choices)[torch.randint(len(choices), shape)].to(dtype)
