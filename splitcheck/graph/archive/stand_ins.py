"""Stand-ins for custom operators that are not registered here, made from what the file records of each call.

The file does not record which arguments an operator writes to. `toolchain/patches/stand_in_order.py` allows for any.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch._export.serde import schema
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.fx.node import _side_effectful_functions
from torch.utils._pytree import tree_leaves, tree_map

from splitcheck.errors import SplitcheckError
from splitcheck.graph import nodes
from splitcheck.graph.archive.operators import resolve

_TYPES = {
    "as_tensor": "Tensor", "as_tensors": "Tensor[]", "as_optional_tensors": "Tensor?[]",
    "as_int": "SymInt", "as_sym_int": "SymInt", "as_ints": "SymInt[]", "as_sym_ints": "SymInt[]",
    "as_float": "float", "as_floats": "float[]", "as_bool": "bool", "as_bools": "bool[]",
    "as_string": "str", "as_strings": "str[]", "as_scalar_type": "ScalarType", "as_device": "Device",
    "as_layout": "Layout", "as_memory_format": "MemoryFormat",
}  # fmt: skip
_UNFOLDED = torch.Tag.nondeterministic_seeded
"""Constant folding passes over an operator with this tag."""
REGISTERED: set[Any] = set()
"""The stand-ins that exist at this moment."""


class StandIns:
    def __init__(self) -> None:
        self._calls: dict[Any, list[Node]] = {}

    def learn(self, module: GraphModule) -> None:
        """Take each stand-in's outputs from the nodes that call it."""
        for node in nodes.walk(module):
            if node.target in self._calls:
                self._calls[node.target].append(node)

    def define(self, target: str, calls: list[schema.Node], stack: ExitStack) -> None:
        namespace, name, overload = target.split(".")[2:]
        if overload != "default":
            name += f".{overload}"
        library = stack.enter_context(torch.library._scoped_library(namespace, "FRAGMENT"))
        try:
            library.define(name + _signature(calls), tags=[_UNFOLDED])
        except (KeyError, RuntimeError) as error:
            raise SplitcheckError(
                f"Cannot make a stand-in for {target}. Load the module that defines it with --import."
            ) from error
        operator = resolve(target)
        recorded: list[Node] = []
        self._calls[operator] = recorded
        for operators in (REGISTERED, _side_effectful_functions):  # the second are never dropped as dead code
            operators.add(operator)
            stack.callback(operators.discard, operator)
        torch.library.register_fake(operator, lambda *args, **kwargs: _outputs(recorded, *args, **kwargs), lib=library)


@contextmanager
def stand_ins(missing: Mapping[str, list[schema.Node]]) -> Iterator[StandIns]:
    """Register the stand-ins for the length of the block, so that they cannot meet another file's."""
    with ExitStack() as stack:
        made = StandIns()
        for target, calls in missing.items():
            made.define(target, calls, stack)
        yield made


def _signature(calls: list[schema.Node]) -> str:
    kinds: dict[str, set[str]] = {}
    keyword = schema.ArgumentKind.KEYWORD
    for call in sorted(calls, key=lambda call: -sum(arg.kind != keyword for arg in call.inputs)):  # positional first
        for given in call.inputs:
            seen = kinds.setdefault(given.name, set())
            if given.arg.type != "as_none":
                seen.add(_TYPES[str(given.arg.type)])
    types = {name: "Scalar" if len(seen) > 1 else next(iter(seen), "Tensor") for name, seen in kinds.items()}
    returns = [_TYPES[str(output.type)] for output in calls[0].outputs if output.type != "as_none"]
    arguments = ", ".join(f"{kind}? {name}=None" for name, kind in types.items())
    return f"({arguments}) -> ({', '.join(returns)})"


def _outputs(recorded: list[Node], *args: Any, **kwargs: Any) -> Any:
    given = tree_leaves((args, kwargs))
    node = max(recorded, key=lambda call: _likeness(_arguments(call), given))
    pairs = zip(_sizes(_arguments(node)), _sizes(given), strict=False)
    renamed = {str(then): now for then, now in pairs if isinstance(then, torch.SymInt)}
    devices = dict(reversed(list(zip(_devices(_arguments(node)), _devices(given), strict=False))))

    def size(then: Any) -> Any:
        if isinstance(then, torch.SymInt) and str(then) not in renamed and free_unbacked_symbols(then):
            renamed[str(then)] = torch.library.get_ctx().new_dynamic_size()
        return renamed.get(str(then), then)

    def output(then: Any) -> Any:
        if not isinstance(then, torch.Tensor):
            return size(then)
        device = devices.get(then.device, then.device)  # it follows the first argument that was on the same one
        return torch.zeros([size(length) for length in then.shape], dtype=then.dtype, device=device)

    return tree_map(output, nodes.value(node))


def _arguments(node: Node) -> list[Any]:
    return [nodes.value(leaf) for leaf in tree_leaves((node.args, node.kwargs))]


def _sizes(leaves: list[Any]) -> list[Any]:
    return [size for leaf in leaves for size in (leaf.shape if isinstance(leaf, torch.Tensor) else [leaf])]


def _devices(leaves: list[Any]) -> list[torch.device]:
    placed = (leaf.device if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves)
    return [device for device in placed if isinstance(device, torch.device)]


def _likeness(then: list[Any], now: list[Any]) -> int:
    def facts(leaves: list[Any]) -> list[str]:
        dtypes = [leaf.dtype for leaf in leaves if isinstance(leaf, torch.Tensor)]
        return list(map(str, dtypes + _sizes(leaves)))

    return sum(a == b for a, b in zip(facts(then), facts(now), strict=False))
