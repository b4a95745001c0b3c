"""Changing which converters are registered."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from splitcheck.graph import nodes
from splitcheck.toolchain.install.upstream import converter_registry, converters_for


@contextmanager
def converters_replaced(target: Any, entries: list[Any]) -> Iterator[None]:
    """Gives an operator these converters. Those that someone else registers during the block are kept."""
    table = converter_registry().DYNAMO_ATEN_CONVERTERS
    before = table.get(target, [])
    table[target] = list(entries)
    try:
        yield
    finally:
        added = [entry for entry in table.pop(target) if entry not in entries]
        if before or added:
            before.extend(added)
            table[target] = before


@contextmanager
def converters_assumed(operators: Collection[Any]) -> Iterator[None]:
    """Partitions as if each of the operators had a converter that takes every node."""
    takes_all = converter_registry().ConverterSupport(None, supports_dynamic_shapes=True)
    relay = replace(takes_all, capability_validator=lambda node, _: node.args[0].target in operators)
    with ExitStack() as stack:
        for operator in operators:
            stack.enter_context(converters_replaced(operator, [*converters_for(operator), takes_all]))
        stack.enter_context(converters_replaced(nodes.after_call, [relay]))
        yield
