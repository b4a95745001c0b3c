"""The uint8 rules that 2.15.0 lacks: `select` and the cast to uint8 inside an engine.

TensorRT has uint8 only at an engine's edges, so inside one the values are held as int32. Torch-TensorRT already does
that for slices and reshapes, and casts a uint8 output back.
"""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.policy_rules import CAST, SELECT, is_cast, is_select
from splitcheck.toolchain.install.hooks import original
from splitcheck.toolchain.install.upstream import converter_registry, converter_utils, converters_for
from splitcheck.toolchain.patches import probe
from splitcheck.toolchain.patches.converters import converters_replaced
from splitcheck.toolchain.patches.scoped import replaced_everywhere

_COPY = nodes.aten.copy.default


def toolchain_has_cast() -> bool:
    return probe.is_taken(probe.one_node(CAST, (2, 2), torch.float32, dtype=torch.uint8))


def toolchain_has_select() -> bool:
    return probe.is_taken(probe.one_node(SELECT, (2, 2), torch.uint8, 0, 1))


def differs(on: bool, graph: list[Node]) -> bool:
    """Whether the rules judge any of these nodes otherwise than the toolchain does."""
    casts_differ = any(map(is_cast, graph)) and on != toolchain_has_cast()
    return casts_differ or (any(map(is_select, graph)) and on != toolchain_has_select())


@contextmanager
def applied(on: bool) -> Iterator[None]:
    with ExitStack() as stack:
        if on != toolchain_has_select():
            stack.enter_context(_select_on() if on else _kept_out(is_select))
        if on != toolchain_has_cast():
            stack.enter_context(_cast_on() if on else _kept_out(is_cast))
        yield


@contextmanager
def _select_on() -> Iterator[None]:
    """The toolchain's converter serves, once `select` counts as a move, whose input is widened to int32."""
    moves = original(converter_utils(), "UINT8_DATA_MOVEMENT_OPS")
    entries = converters_for(SELECT)
    widened = dataclasses.replace(entries[-1], capability_validator=lambda node, _: is_select(node))
    with (
        replaced_everywhere(converter_utils(), "UINT8_DATA_MOVEMENT_OPS", {*moves, SELECT}),
        converters_replaced(SELECT, [*entries, widened]),
    ):
        yield


@contextmanager
def _cast_on() -> Iterator[None]:
    utils = converter_utils()
    support = converter_registry().ConverterSupport
    makes_uint8 = original(utils, "makes_uint8_tensor")
    ours = support(_convert_cast, lambda node, _: is_cast(node), supports_dynamic_shapes=True)
    with (
        replaced_everywhere(utils, "makes_uint8_tensor", lambda node: makes_uint8(node) and not is_cast(node)),
        converters_replaced(CAST, [ours, *(_doubling_bytes(entry, 0) for entry in converters_for(CAST))]),
        converters_replaced(_COPY, [_doubling_bytes(entry, 1) for entry in converters_for(_COPY)]),
    ):
        yield


def _kept_out(matches: Callable[[Node], bool]) -> Any:
    """Turns a rule off in a toolchain that has it."""
    makes_uint8 = original(converter_utils(), "makes_uint8_tensor")
    return replaced_everywhere(converter_utils(), "makes_uint8_tensor", lambda node: makes_uint8(node) or matches(node))


def _convert_cast(ctx: Any, target: Any, args: Any, kwargs: Any, name: str) -> Any:
    """As PyTorch does it: truncate toward zero to int64, then wrap modulo 256."""
    utils = converter_utils()
    value = utils.get_trt_tensor(ctx, args[0], f"{name}_source")
    if nodes.dtype(ctx.current_node.args[0]) != torch.bool:
        whole = utils.cast_trt_tensor(ctx, value, torch.int64, f"{name}_truncate")
        value = utils.wrap_to_uint8(ctx, target, whole, name)
    return utils.cast_trt_tensor(ctx, value, torch.int32, f"{name}_hold")


def _doubling_bytes(entry: Any, source: int) -> Any:
    """For a float64 copy of uint8, the converter would see the int32 that holds it, and ask TensorRT for float64."""

    def convert(ctx: Any, target: Any, args: Any, kwargs: Any, name: str) -> Any:
        node = ctx.current_node
        utils = converter_utils()
        args = list(args)
        if nodes.dtype(node.args[source]) == torch.uint8 and nodes.dtype(node) == torch.float64:
            held = utils.get_trt_tensor(ctx, args[source], f"{name}_source")
            args[source] = utils.cast_trt_tensor(ctx, held, torch.float32, f"{name}_float")
        return entry.converter_implementation(ctx, target, tuple(args), kwargs, name)

    return dataclasses.replace(entry, converter_implementation=convert)
