"""Spelling an operator out with torch's decompositions, down to operators that Torch-TensorRT knows."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch.fx import Node
from torch.utils._python_dispatch import TorchDispatchMode

from splitcheck.errors import brief, raise_if_out_of_resources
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


def _as_strided(x: Tensor, size: Any, stride: Any, storage_offset: Any = None) -> Tensor:
    """The strides are worked out for the exported layout, and another input may have any. So it reads a copy."""
    if not x.is_contiguous():
        raise Declined("its decomposition counts on the layout of its input")
    start = 0 if storage_offset is None else storage_offset - x.storage_offset()
    return x.clone(memory_format=torch.contiguous_format).as_strided(size, stride, start)


class _Decomposing(TorchDispatchMode):
    def __init__(self, formulas: Formulas) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._formulas = formulas
        self._open = list[OpOverload]()

    def __torch_dispatch__(self, operator: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator is nodes.aten.as_strided.default:
            return _as_strided(*args, **kwargs or {})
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
        own_args = [list(argument) if isinstance(argument, list) else argument for argument in args]
        try:
            with self:
                result = parts(*own_args, **kwargs)
        except (RuntimeError, AssertionError, IndexError, TypeError, ValueError) as error:
            raise_if_out_of_resources(error)
            if any(outer in self._formulas for outer in self._open):  # that is our own code
                raise
            raise Declined(f"torch's decomposition refuses it ({brief(error)})") from error
        self._open.pop()
        return result
