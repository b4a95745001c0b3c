"""The operator names that users type. One that matches nothing would deny or exclude nothing, and silently."""

import difflib
import re
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import GraphModule

from splitcheck.errors import UsageError
from splitcheck.graph import nodes, packages
from splitcheck.graph.archive.operators import PLAIN_FUNCTION, resolve
from splitcheck.graph.archive.stand_ins import REGISTERED

_NAME = re.compile(r"(\w+)\.(\w+)(?:\.\w+)?")
_PYTHON_MODULES = ("torch", "nn", "F", "functional", "Tensor", "ops", "math", "operator", "_operator")


def overloads(name: str) -> list[str]:
    """The name of each overload of an operator. Torch-TensorRT ignores one that is named without."""
    found = _registered(name.removeprefix("torch.ops."))
    if isinstance(found, torch._ops.OpOverloadPacket):
        return [f"{name}.{overload}" for overload in found.overloads()]
    return [name]


def check_names(names: Iterable[str], option: str, module: GraphModule) -> list[str]:
    """Raises for a name that is wrong. Returns notes on those of custom operators that nothing here knows."""
    notes = []
    for name in (typed.removeprefix("torch.ops.") for typed in names):
        if PLAIN_FUNCTION.fullmatch(name) or PLAIN_FUNCTION.fullmatch(f"torch.ops.{name}") or _registered(name):
            continue
        in_model = {".".join(nodes.op_name(node).split(".")[:2]) for node in nodes.walk(module) if nodes.packet(node)}
        meant = _meant(name, in_model)
        if meant:
            raise _unknown(name, option, f"Did you mean '{meant}'?")
        if not _could_be_custom(name):
            raise _unknown(name, option, "Spell it like aten.add or aten.add.Tensor.")
        notes.append(
            f"{option} names {name}, which is neither registered nor in this model. Its spelling is unchecked."
        )
    return notes


def _unknown(name: str, option: str, hint: str) -> UsageError:
    return UsageError(
        f"{option} names {name}, which does not exist. {hint} An operator of your own is known after --import."
    )


def _registered(name: str) -> Any:
    if not (parts := _NAME.fullmatch(name)):
        return None
    packages.register(parts[1])
    try:
        found = resolve(f"torch.ops.{name}")
    except (AttributeError, RuntimeError):
        return None
    if not isinstance(found, torch._ops.OperatorBase | torch._ops.OpOverloadPacket):
        return None
    return found


def _meant(name: str, in_model: set[str]) -> str | None:
    """The operator that the name is a slip for: one of the model's, or ATen's behind a Python module's name."""
    parts = name.split(".")
    close = difflib.get_close_matches(".".join(parts[:2]), in_model, n=1, cutoff=0.9)
    same_word = sorted(op for op in in_model if op.partition(".")[2] in parts)
    in_aten = [f"aten.{part}" for part in parts if _registered(f"aten.{part}") and not _could_be_custom(name)]
    return next(iter(close + same_word + in_aten), None)


def _could_be_custom(name: str) -> bool:
    """Whether it has a namespace of its own, which is not one that is known here, nor a slip for one."""
    if not (parts := _NAME.fullmatch(name)):
        return False
    namespace = parts[1]
    if namespace in _PYTHON_MODULES or _registered(f"aten.{namespace}"):
        return False
    loaded = {op.partition("::")[0] for op in torch._C._dispatch_get_all_op_names()} | {"higher_order"}
    if namespace in loaded:
        return namespace in {stand_in.namespace for stand_in in REGISTERED} | packages.SHARED_NAMESPACES
    known = ("aten", "prims", "higher_order", *packages.NAMESPACES)
    return namespace in packages.NAMESPACES or not difflib.get_close_matches(namespace.lower(), known, cutoff=0.75)
