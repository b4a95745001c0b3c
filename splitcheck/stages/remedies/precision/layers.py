"""Steps by the module that they are in, with like layers as one."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.operator_kinds import is_product
from splitcheck.graph.typed import rounds, steps
from splitcheck.report import KeptWide
from splitcheck.stages.remedies.remedy import AS_EXPORTED, Typing

Steps = tuple[Node, ...]
_NUMBER = re.compile(r"\b\d+\b")


def parts(whole: Iterable[Node]) -> list[Steps]:
    """The coarsest division there is: by like layers, products apart; by module; by line; or into single steps."""
    together = tuple(whole)
    keys: tuple[Callable[[Node], Hashable], ...] = (
        lambda step: (_like_layers(step), is_product(step)),
        _module,
        nodes.source,
    )
    for key in keys:
        if len(groups := _grouped(together, key)) > 1:
            return groups
    return [(step,) for step in together]


def kept_wide(typing: Typing) -> Iterator[KeptWide]:
    """One for each kind of layer and reason."""
    for alike in in_like_layers(filter(rounds, steps(typing.untyped.program))):
        changed = (step for step in alike if typing.wide.get(step, AS_EXPORTED) != AS_EXPORTED)
        for kept in _grouped(changed, typing.wide.__getitem__):
            name, module_class = _like_layers(kept[0])
            modules = set(map(_module, kept))
            if len(modules) == 1 or name == "*" or modules != set(map(_module, alike)):
                name = _with_numbers(kept)
            ops = tuple(dict.fromkeys(nodes.packet(step).__name__ for step in kept))
            yield KeptWide(name, module_class, ops, typing.wide[kept[0]], nodes.source(kept[0]))


def in_like_layers(some: Iterable[Node]) -> list[Steps]:
    return _grouped(some, _like_layers)


def _with_numbers(alike: Steps) -> str:
    """Such as layers.{2,11}.mlp."""
    paths = (_module(step).split(".") for step in alike)
    choices = (list(dict.fromkeys(names)) for names in zip(*paths, strict=True))
    return ".".join(names[0] if len(names) == 1 else f"{{{','.join(names)}}}" for names in choices)


def _like_layers(step: Node) -> tuple[str, str]:
    return _NUMBER.sub("*", _module(step)), nodes.written_at(step).module_class


def _module(step: Node) -> str:
    return nodes.written_at(step).module


def _grouped(some: Iterable[Node], key: Callable[[Node], Any]) -> list[Steps]:
    groups = defaultdict[Hashable, list[Node]](list)
    for step in some:
        groups[key(step)].append(step)
    return list(map(tuple, groups.values()))
