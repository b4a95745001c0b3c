"""The conditions on its inputs' sizes that export leaves in a program, as Python source. `compile()` ignores them."""

import ast
import operator
import re
from collections.abc import Iterable, Mapping
from typing import Any

_SIZE = re.compile(r"L((?:\[[^\]]+\])+)\.size\(\)\[(\d+)\]")
_LONGEST = 2000
_OPERATIONS: dict[Any, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod, ast.USub: operator.neg, ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt,
    ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    "max": max, "min": min, "torch.sym_max": max, "torch.sym_min": min,
}  # fmt: skip


def broken_guard(guards: Iterable[str], sizes: Mapping[str, int]) -> str | None:
    """The shortest that the sizes break, with each size called INPUT:DIMENSION."""
    broken = (guard for guard in guards if len(guard) < _LONGEST and _is_broken(guard, sizes))
    return min((_SIZE.sub(_name, guard) for guard in broken), key=len, default=None)


def _name(size: re.Match[str]) -> str:
    keys = re.findall(r"\w+", size[1])
    return f"{'_'.join(keys).lower()}:{size[2]}"


def _is_broken(guard: str, sizes: Mapping[str, int]) -> bool:
    """The file is not trusted, so nothing in it is run. A guard that is more than arithmetic counts as kept."""
    try:
        in_numbers = _SIZE.sub(lambda size: str(sizes[_name(size)]), guard)
        return not _value(ast.parse(in_numbers, mode="eval").body)
    except (LookupError, SyntaxError, ValueError, TypeError, ZeroDivisionError, RecursionError):
        return False


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.UnaryOp(op=op, operand=operand):
            return _OPERATIONS[type(op)](_value(operand))
        case ast.BinOp(left=left, op=op, right=right) | ast.Compare(left=left, ops=[op], comparators=[right]):
            return _OPERATIONS[type(op)](_value(left), _value(right))
        case ast.Call(func=function, args=arguments):
            return _OPERATIONS[ast.unparse(function)](*map(_value, arguments))
    raise ValueError(node)
