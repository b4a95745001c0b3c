"""The ways to name some steps to autocast: by module, by operator, or by the name of a node."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from splitcheck.graph import nodes
from splitcheck.graph.cost import Cost
from splitcheck.graph.operator_kinds import is_cast, is_product
from splitcheck.stages.remedies.precision.share import is_arithmetic
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.settings import qualified
from splitcheck.toolchain.install.upstream import has

KEEP_IN_FLOAT32 = "keep some steps in float32"
MODULES = "autocast_excluded_nodes"
OPERATORS = "autocast_excluded_ops"
NAMES = "autocast_excluded_node_names"
_LIGHT_SHARE = 0.02
"""A module whose products are less than this share of the arithmetic is not worth taking apart."""
_NUMBER = r"\d+"


@dataclass(frozen=True)
class Exclusion:
    setting: str
    value: str
    steps: frozenset[Node]


def is_up_to_autocast(node: Node) -> bool:
    """Autocast leaves alone a step that names its type, that reads no tensor, or that makes only integers."""
    if not nodes.is_operator(node) or is_cast(node) or node.target is nodes.REGIONS[0]:
        return False
    if nodes.packet(node) and nodes.arguments(node).get("dtype") is not None:
        return False
    read = [tensor.dtype for tensor in nodes.tensors(*node.all_input_nodes)]
    made = [tensor.dtype for tensor in nodes.tensors(node)]
    if not read or all("int" in dtype for dtype in made):
        return False
    return any("float" in dtype for dtype in (*read, *made))


class Exclusions:
    def __init__(self, program: ExportedProgram, settings: Mapping[str, Any]) -> None:
        self.steps = [node for node in program.graph.nodes if is_up_to_autocast(node) and not _is_named(node, settings)]
        """Those that autocast narrows under these settings."""
        cost = Cost({})
        self._operations = {node: cost.operations(node) for node in self.steps if is_arithmetic(node)}
        self._total = sum(self._operations.values())
        # Torch-TensorRT raises on a pattern for modules if any node has no record of its module.
        calls = [
            node for node in program.graph.nodes if nodes.is_operator(node) and "assert" not in nodes.op_name(node)
        ]
        self._knows_modules = all(node.meta.get("nn_module_stack") for node in calls)

    def by_preference(self) -> list[Exclusion]:
        """They cover every step. Light modules come first, then light operators, and then products by their cost."""
        modules = sorted(self._modules(), key=self._cost)
        light = [module for module in modules if not self.is_heavy(module)]
        heavy = [module for module in modules if self.is_heavy(module)]
        if not modules:
            heavy = self._products(self.steps)
        return [*light, *self.light_operators(self.steps), *heavy]

    def is_heavy(self, exclusion: Exclusion) -> bool:
        in_products = sum(self._operations.get(node, 0) for node in exclusion.steps if is_product(node))
        return in_products > _LIGHT_SHARE * self._total

    def parts(self, whole: Exclusion) -> list[Exclusion]:
        """Smaller exclusions that cover one for modules. Empty for any other."""
        if whole.setting != MODULES:
            return []
        steps = [node for node in self.steps if node in whole.steps]
        paths = dict.fromkeys(map(_module, steps))
        if len(paths) > 1:
            return sorted((self._module_pattern(re.escape(path)) for path in paths), key=self._cost)
        if sum(map(is_product, steps)) == 1 and len(steps) == 1:
            return []
        return [*self.light_operators(steps), *self._products(steps)]

    def light_operators(self, steps: Iterable[Node]) -> list[Exclusion]:
        return self._operators(node for node in steps if not is_product(node))

    def every_operator(self) -> list[Exclusion]:
        return self._operators(self.steps)

    def _products(self, steps: Iterable[Node]) -> list[Exclusion]:
        products = list(filter(is_product, steps))
        if not has(Hook.AUTOCAST_BY_NAME):
            return self._operators(products)
        return sorted((Exclusion(NAMES, f"{node.name}$", frozenset([node])) for node in products), key=self._cost)

    def _operators(self, steps: Iterable[Node]) -> list[Exclusion]:
        targets = dict.fromkeys(nodes.op_name(node) for node in steps if nodes.packet(node))
        found = (
            Exclusion(OPERATORS, qualified(name), frozenset(node for node in self.steps if nodes.op_name(node) == name))
            for name in targets
        )
        return sorted(found, key=self._cost)

    def _modules(self) -> Iterator[Exclusion]:
        """The like modules of a stack of layers share one pattern."""
        if not self._knows_modules:
            return
        classes = {_module(node): nodes.written_at(node).module_class for node in self.steps}
        alike = defaultdict[str, list[str]](list)
        for path in classes:
            alike[_for_any_layer(path)].append(path)
        patterns: list[str] = []
        for pattern, paths in alike.items():
            if len(paths) == 1:
                patterns.append(re.escape(paths[0]))
            elif len({classes[path] for path in paths}) == 1:
                patterns.append(pattern)
            else:  # the members of a Sequential
                patterns += [_for_any_layer(path, keeps_last=True) for path in paths]
        yield from map(self._module_pattern, dict.fromkeys(patterns))

    def _module_pattern(self, pattern: str) -> Exclusion:
        matches = re.compile(f"^{pattern}$")
        return Exclusion(
            MODULES, matches.pattern, frozenset(node for node in self.steps if matches.match(_module(node)))
        )

    def _cost(self, exclusion: Exclusion) -> int:
        return sum(self._operations.get(node, 0) for node in exclusion.steps)


def as_settings(exclusions: Collection[Exclusion]) -> dict[str, list[str]]:
    settings = defaultdict[str, list[str]](list)
    for exclusion in exclusions:
        settings[exclusion.setting].append(exclusion.value)
    return {name: sorted(set(values)) for name, values in settings.items()}


def _is_named(node: Node, settings: Mapping[str, Any]) -> bool:
    if any(re.match(pattern, _module(node)) for pattern in settings.get(MODULES) or ()):
        return True
    if any(re.match(pattern, node.name) for pattern in settings.get(NAMES) or ()):
        return True
    names = {qualified(nodes.op_name(node)), qualified(str(nodes.packet(node)))}
    return not names.isdisjoint(tree_leaves(settings.get(OPERATORS)))


def _module(node: Node) -> str:
    return nodes.written_at(node).module


def _for_any_layer(path: str, keeps_last: bool = False) -> str:
    names = path.split(".")
    general = [_NUMBER if name.isdecimal() else re.escape(name) for name in names]
    if keeps_last:
        general[-1] = re.escape(names[-1])
    return r"\.".join(general)
