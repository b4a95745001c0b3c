"""`convert_antialiased_resize` under a policy: the `None` rule that 2.15.0 lacks, and float32 filter weights."""

import dataclasses
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.fx import Node

from splitcheck.core.policies import ANTIALIAS_SETTING
from splitcheck.graph import nodes
from splitcheck.graph.policy_rules import RESIZES, default_rule_objections
from splitcheck.toolchain.install.hooks import moved
from splitcheck.toolchain.install.upstream import converters_for, location, upstream
from splitcheck.toolchain.patches import probe, resize_converter
from splitcheck.toolchain.patches.converters import converters_replaced


def toolchain_has_default_rule() -> bool:
    halving = probe.one_node(RESIZES[0], (1, 3, 8, 8), torch.float32, [4, 4], False)
    return probe.is_taken(halving, convert_antialiased_resize=None)


@contextmanager
def applied(word: str) -> Iterator[None]:
    """Torch-TensorRT's own validators decide, and are shown the policy's value whatever the settings say."""
    emulate = word == "default" and not toolchain_has_default_rule()
    value = True if emulate else ANTIALIAS_SETTING[word]

    def ruled(entry: Any) -> Any:
        def validator(node: Node, settings: Any = None) -> bool:
            accepted = entry.capability_validator(node, _Overridden(settings, value))
            return bool(accepted) and not (emulate and default_rule_objections(node, location().is_rtx))

        if not getattr(entry.converter_implementation, "__module__", "").startswith(("torch_tensorrt", "splitcheck")):
            return entry  # the user's own converter keeps its own rules
        return dataclasses.replace(entry, capability_validator=validator, converter_implementation=_in_float32(entry))

    with ExitStack() as stack:
        for target in RESIZES:
            if not converters_for(target):
                raise moved(f"a converter for {target}")
            stack.enter_context(converters_replaced(target, [ruled(entry) for entry in converters_for(target)]))
        yield


class _Overridden:
    def __init__(self, settings: Any, value: bool | None) -> None:
        self._settings = settings or upstream("dynamo._settings").CompilationSettings()
        self.convert_antialiased_resize = value

    def __getattr__(self, name: str) -> Any:
        return getattr(self._settings, name)


def _in_float32(entry: Any) -> Any:
    """A float64 input keeps the toolchain's converter, and so its float64 weights."""

    def convert(ctx: Any, *args: Any) -> Any:
        is_double = nodes.dtype(ctx.current_node) == torch.float64
        return (entry.converter_implementation if is_double else resize_converter.convert)(ctx, *args)

    return convert
