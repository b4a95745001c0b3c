"""The condition behind a silent validator's "no", found by tracing it and reading its source."""

import ast
import functools
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from splitcheck import nodes

Statement = tuple[ast.expr, ast.expr | None]
"""What a `return` or a lambda returns, and the test of the `if` that it stands in."""


def failed_condition(validator: Callable[..., Any], *arguments: Any) -> str:
    """Empty where the source is not at hand, or the validator accepts."""
    refusals: list[dict[str, str]] = [{}]  # for each running function, what the functions that it called said

    def on_call(frame: FrameType, event: str, _: Any) -> Any:
        if not is_validator_code(frame.f_code.co_filename):
            return None
        refusals.append({})
        return on_return

    def on_return(frame: FrameType, event: str, result: Any) -> Any:
        if event == "return":
            called = refusals.pop()
            if result is False:
                refusals[-1][frame.f_code.co_name] = _condition(frame, called)
        return on_return

    previous = sys.gettrace()
    sys.settrace(on_call)
    try:
        validator(*arguments)
    finally:
        sys.settrace(previous)
    return next(reversed(refusals[0].values()), "")


@functools.cache
def is_validator_code(file: str) -> bool:
    """Torch-TensorRT's or the user's, and not that of torch, splitcheck or the standard library."""
    path = Path(file)
    is_standard = path.is_relative_to(sysconfig.get_path("stdlib")) and "site-packages" not in path.parts
    return not (
        is_standard
        or path.is_relative_to(Path(torch.__file__).parent)
        or path.is_relative_to(Path(nodes.__file__).parent)
    )


def _condition(frame: FrameType, called: dict[str, str]) -> str:
    returned, guard = _statements(frame.f_code.co_filename).get(frame.f_lineno, (None, None))
    deciding = guard if isinstance(returned, ast.Constant) else returned
    if deciding is None:
        return next(reversed(called.values()), "")
    held = deciding is guard  # a guard refuses by holding; a returned expression, by not holding
    test = _deciding_part(deciding, held, {**frame.f_globals, **frame.f_locals})
    match test.operand if held and isinstance(test, ast.UnaryOp) else None if held else test:
        case ast.Call(func=ast.Name(id=helper)) if called.get(helper):
            return called[helper]
    names = dict.fromkeys(
        each.id for each in ast.walk(test) if isinstance(each, ast.Name) and each.id in frame.f_locals
    )
    values = ", ".join(f"{name} is {text}" for name in names if (text := _show(frame.f_locals[name])))
    who = frame.f_code.co_name.replace("<lambda>", "its validator")
    return f"{who} {'refuses where' if held else 'needs'} `{ast.unparse(test)}`" + f", and here {values}" * bool(values)


def _deciding_part(test: ast.expr, outcome: bool, scope: dict[str, Any]) -> ast.expr:
    """Of `a or b` that held, or `a and b` that did not, the part that settled it. It is the validator's own code."""
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.Or) == outcome:
        for part in test.values:
            if bool(eval(compile(ast.Expression(part), "<validator>", "eval"), scope)) == outcome:
                return _deciding_part(part, outcome, scope)
    return test


def _show(value: Any) -> str | None:
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        return f"{nodes.dtype_name(value.dtype)}{list(value.shape)}"
    return (
        str(value)[:60]
        if isinstance(value, int | float | str | tuple | list | torch.dtype | torch.SymInt | None)
        else None
    )


@functools.cache
def _statements(file: str) -> dict[int, Statement]:
    """By line number."""
    try:
        tree = ast.parse(Path(file).read_bytes())
    except (OSError, SyntaxError):
        return {}
    lines: dict[int, Statement] = {}
    for parent in ast.walk(tree):
        for child in ast.iter_child_nodes(parent):
            match child:
                case ast.Return(value=ast.expr() as returned) | ast.Lambda(body=returned):
                    guard = None
                    if isinstance(parent, ast.If):
                        guard = parent.test if child in parent.body else ast.UnaryOp(ast.Not(), parent.test)
                    lines |= dict.fromkeys(range(child.lineno, (child.end_lineno or 0) + 1), (returned, guard))
    return lines
