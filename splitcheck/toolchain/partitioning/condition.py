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

from splitcheck.graph import nodes

Statement = tuple[ast.expr, ast.expr | None]
"""What a `return` or a lambda returns, and the test of the `if` that it stands in."""


def failed_condition(validator: Callable[..., Any], *arguments: Any) -> str:
    """The condition that made a validator refuse. Empty where it accepts, or its source is not at hand."""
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
    return not (is_standard or any(map(path.is_relative_to, (Path(torch.__file__).parent, Path(__file__).parents[2]))))


def _condition(frame: FrameType, called: dict[str, str]) -> str:
    """Why the function that is returning False does so. `called` has the same for the functions that it called."""
    returned, guard = _statements(frame.f_code.co_filename).get(frame.f_lineno, (None, None))
    is_guarded = isinstance(returned, ast.Constant)  # `if test: return False`, as against `return test`
    deciding = guard if is_guarded else returned
    if deciding is None:
        return next(reversed(called.values()), "")
    test = _deciding_part(deciding, is_guarded, {**frame.f_globals, **frame.f_locals})
    if from_helper := called.get(_refusing_helper(test, is_guarded)):
        return from_helper
    who = frame.f_code.co_name.replace("<lambda>", "its validator")
    sentence = f"{who} {'refuses where' if is_guarded else 'needs'} `{ast.unparse(test)}`"
    values = _values_in(test, frame.f_locals)
    if values:
        return f"{sentence}, and here {values}"
    return sentence


def _refusing_helper(test: ast.expr, is_guarded: bool) -> str:
    """The name in `if not helper(...): return False` or `return helper(...)`. Empty for any other test."""
    match is_guarded, test:
        case True, ast.UnaryOp(operand=ast.Call(func=ast.Name(id=name))):
            return name
        case False, ast.Call(func=ast.Name(id=name)):
            return name
    return ""


def _values_in(test: ast.expr, variables: dict[str, Any]) -> str:
    names = dict.fromkeys(node.id for node in ast.walk(test) if isinstance(node, ast.Name) and node.id in variables)
    return ", ".join(f"{name} is {text}" for name in names if (text := _show(variables[name])))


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
    if isinstance(value, int | float | str | tuple | list | torch.dtype | torch.SymInt | None):
        return str(value)[:60]
    return None


@functools.cache
def _statements(file: str) -> dict[int, Statement]:
    """The statements of the source, by line number."""
    try:
        tree = ast.parse(Path(file).read_bytes())
    except (OSError, SyntaxError):
        return {}
    lines: dict[int, Statement] = {}
    for parent in ast.walk(tree):
        for child in ast.iter_child_nodes(parent):
            match child:
                case ast.Return(value=ast.expr() as returned) | ast.Lambda(body=returned):
                    for line in range(child.lineno, (child.end_lineno or 0) + 1):
                        lines[line] = (returned, _guard(child, parent))
    return lines


def _guard(statement: ast.AST, parent: ast.AST) -> ast.expr | None:
    """What holds when the statement runs, where it is a branch of an `if`."""
    if not isinstance(parent, ast.If):
        return None
    if statement in parent.body:
        return parent.test
    return ast.UnaryOp(ast.Not(), parent.test)
