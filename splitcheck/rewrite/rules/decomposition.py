from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.fx import Node
from torch.utils._python_dispatch import TorchDispatchMode

from splitcheck import nodes
from splitcheck.execution.cpu_kernels import is_seeded
from splitcheck.rewrite.primitives import FORMULAS
from splitcheck.rewrite.rule import ROUNDING, Declined, Form, Rule
from splitcheck.toolchain.checks import is_known


def _offer(node: Node) -> Form | None:
    operator = node.target
    if not isinstance(operator, OpOverload) or nodes.writes_in_place(node) or is_seeded(node):
        return None
    if nodes.resize_call(node) or not nodes.tensors(node) or not _one_level_down(operator):
        return None
    return Form(_decomposed, (operator, node.args, node.kwargs))


def _one_level_down(operator: OpOverload) -> Callable[..., Any] | None:
    if operator in FORMULAS:
        return FORMULAS[operator]
    if operator.namespace == "prims":
        return getattr(operator, "impl_aten", None)
    return decomposition_table.get(operator) or (operator.decompose if operator._can_decompose() else None)


def _decomposed(operator: OpOverload, args: Any, kwargs: Any) -> Any:
    return _Decomposing().spell_out(operator, args, kwargs)


class _Decomposing(TorchDispatchMode):
    """Goes on down until it reaches operators that Torch-TensorRT knows."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._open: list[OpOverload] = []

    def __torch_dispatch__(self, operator: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_question = not any(
            isinstance(each.type, torch.TensorType | torch.ListType) for each in operator._schema.returns
        )
        if is_question or is_known(operator) or operator in _LOWERED_BY_A_PASS:
            return operator(*args, **(kwargs or {}))
        return self.spell_out(operator, args, kwargs or {})

    def spell_out(self, operator: OpOverload, args: Any, kwargs: Any) -> Any:
        parts = _one_level_down(operator)
        if parts is None or operator in self._open:
            if operator is self._open[0]:
                raise Declined("torch has no simpler form of it")
            raise Declined(f"torch's decomposition of it ends in {operator}, which has no converter")
        self._open.append(operator)
        with self:
            result = parts(*args, **kwargs)
        self._open.pop()
        return result


_LOWERED_BY_A_PASS = (
    nodes.aten.view.default,
    nodes.aten._unsafe_view.default,
    nodes.aten.detach.default,
    nodes.aten.lift_fresh.default,
)

RULE = Rule(
    "decomposition",
    "torch's own decomposition into simpler operators",
    "torch can spell out hundreds of operators in simpler ones, and Torch-TensorRT uses only some of those. This rule "
    "tries the rest. Where one ends in a primitive that TensorRT lacks, such as `hypot` or `erfc`, a formula is used.",
    ROUNDING,
    _offer,
)
