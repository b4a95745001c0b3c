"""Spelling an operator out with torch's decompositions, down to operators that Torch-TensorRT knows."""

from collections.abc import Callable, Mapping
from typing import Any

from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.fx import Node
from torch.utils._python_dispatch import TorchDispatchMode

from splitcheck.graph import nodes
from splitcheck.stages.fix.rule import Declined, Form
from splitcheck.toolchain.partitioning.checks import is_known

Formulas = Mapping[Any, Callable[..., Any]]
_LOWERED_BY_A_PASS = nodes.packets("view _unsafe_view view_as_real view_as_complex detach lift_fresh")


def decomposed(node: Node, formulas: Formulas) -> Form | None:
    """The node in simpler operators, or None if there are none. `formulas` come before torch's own."""
    operator = node.target
    if not isinstance(operator, OpOverload) or not nodes.tensors(node) or not _one_level_down(operator, formulas):
        return None
    return Form(lambda args, kwargs: _Decomposing(formulas).spell_out(operator, args, kwargs), (node.args, node.kwargs))


def _one_level_down(operator: OpOverload, formulas: Formulas) -> Callable[..., Any] | None:
    if operator in formulas:
        return formulas[operator]
    if operator.namespace == "prims":
        return getattr(operator, "impl_aten", None)
    return decomposition_table.get(operator) or (operator.decompose if operator._can_decompose() else None)


def _is_final(operator: OpOverload) -> bool:
    if not any("Tensor" in str(result.type) for result in operator._schema.returns):
        return True
    is_lowered = operator.overloadpacket in _LOWERED_BY_A_PASS or operator._schema.is_mutable
    return operator.namespace != "prims" and (is_lowered or is_known(operator))


class _Decomposing(TorchDispatchMode):
    def __init__(self, formulas: Formulas) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._formulas = formulas
        self._open = list[OpOverload]()

    def __torch_dispatch__(self, operator: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _is_final(operator):
            return operator(*args, **kwargs or {})
        return self.spell_out(operator, args, kwargs or {})

    def spell_out(self, operator: OpOverload, args: Any, kwargs: Any) -> Any:
        parts = _one_level_down(operator, self._formulas)
        if self._open[:1] == [operator]:
            raise Declined("torch has no simpler form of it")
        if parts is None or operator in self._open:
            raise Declined(f"its decomposition ends in {operator}, which has no converter")
        self._open.append(operator)
        with self:
            result = parts(*(list(argument) if isinstance(argument, list) else argument for argument in args), **kwargs)
        self._open.pop()
        return result
