"""What a validator has to say about a node that it refuses: its own log message, or the condition that failed."""

import ast
import functools
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.fx import Node

from splitcheck import nodes
from splitcheck.errors import brief
from splitcheck.toolchain.patches.scoped import replaced

_NOT_THE_VALIDATOR = (
    str(Path(torch.__file__).parent) + "/",
    str(Path(__file__).parents[1]) + "/",
    str(Path(logging.__file__).parents[1]) + "/logging",
)


def refusal(entries: list[Any], node: Node, settings: Any) -> str:
    said = [_ask(entry.capability_validator, node, settings) for entry in entries]
    return "; ".join(dict.fromkeys(filter(None, said))) or "its validator refused it, and gave no reason"


def _ask(validator: Any, node: Node, settings: Any) -> str:
    conditions: list[str] = []
    try:
        with _logs() as messages, _failed_conditions(conditions):
            validator(node, settings)
    except Exception as error:
        return f"its validator raised {brief(error)}"
    if messages:
        return " ".join(messages[-1].replace(f"node {node.name} ", "the node ").split())
    return conditions[0] if conditions else ""


@contextmanager
def _logs() -> Iterator[list[str]]:
    """Catches the records of every logger, at every level, and lets none reach a handler."""
    messages: list[str] = []

    def handle(logger: logging.Logger, record: logging.LogRecord) -> None:
        if not record.pathname.startswith(_NOT_THE_VALIDATOR) and not record.name.endswith("_ConverterRegistry"):
            messages.append(record.getMessage())

    with replaced(logging.Logger, "handle", handle), replaced(logging.Logger, "isEnabledFor", lambda *_: True):
        yield messages


@contextmanager
def _failed_conditions(found: list[str]) -> Iterator[None]:
    """Fills `found` with the conditions behind the validator's answer, the innermost first."""
    stack: list[list[str]] = [found]

    def on_call(frame: FrameType, event: str, _: Any) -> Any:
        if frame.f_code.co_filename.startswith(_NOT_THE_VALIDATOR) or not _statements(frame.f_code.co_filename):
            return None
        stack.append([])
        return on_return

    def on_return(frame: FrameType, event: str, result: Any) -> Any:
        if event == "return":
            inner = stack.pop()
            if result is False:
                stack[-1][:] = _condition(frame, inner)
        return on_return

    previous = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(previous)


def _condition(frame: FrameType, inner: list[str]) -> list[str]:
    returned, guard = _statements(frame.f_code.co_filename).get(frame.f_lineno, (None, None))
    if returned is None:
        return inner
    scope = {**frame.f_globals, **frame.f_locals}
    if isinstance(returned, ast.Constant):
        if guard is None:
            return inner
        verb, test = "refuses where", _deciding_part(guard, True, scope)
        delegated = isinstance(test, ast.UnaryOp) and isinstance(test.operand, ast.Call)
    else:
        verb, test = "needs", _deciding_part(returned, False, scope)
        delegated = isinstance(test, ast.Call)
    if delegated and inner:
        return inner
    values = [f"{name} is {text}" for name in _names(test) if (text := _show(frame.f_locals.get(name, frame)))]
    name = frame.f_code.co_name.replace("<lambda>", "its validator")
    return [f"{name} {verb} `{ast.unparse(test)}`" + (f", and here {', '.join(values)}" if values else "")]


def _deciding_part(test: ast.expr, outcome: bool, scope: dict[str, Any]) -> ast.expr:
    """Of `a or b` that held, or `a and b` that did not, the part that settled it. This is the validator's own code."""
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.Or) == outcome:
        for part in test.values:
            if bool(eval(compile(ast.Expression(part), "<validator>", "eval"), scope)) == outcome:
                return _deciding_part(part, outcome, scope)
    return test


def _names(test: ast.expr) -> list[str]:
    return list(dict.fromkeys(each.id for each in ast.walk(test) if isinstance(each, ast.Name)))


def _show(value: Any) -> str | None:
    if isinstance(value, Node):
        return (
            None
            if value.op == "call_function" and not nodes.tensors(value)
            else " ".join(map(str, nodes.tensors(value)))
        )
    if isinstance(value, torch.Tensor):
        return f"{nodes.dtype_name(value.dtype)}{list(value.shape)}"
    plain = int | float | str | tuple | list | torch.dtype | torch.SymInt | None
    return str(value)[:60] if isinstance(value, plain) else None


@functools.cache
def _statements(file: str) -> dict[int, tuple[ast.expr, ast.expr | None]]:
    """For each line of a `return` or a lambda: what it returns, and the test of the `if` that it stands in."""
    if "torch_tensorrt" not in file and file.startswith(sys.base_prefix) and "site-packages" not in file:
        return {}  # the standard library
    try:
        tree = ast.parse(Path(file).read_bytes())
    except (OSError, SyntaxError):
        return {}
    lines: dict[int, tuple[ast.expr, ast.expr | None]] = {}
    for parent in ast.walk(tree):
        for child in ast.iter_child_nodes(parent):
            returned = (
                child.value if isinstance(child, ast.Return) else child.body if isinstance(child, ast.Lambda) else None
            )
            if returned is not None:
                guard = None
                if isinstance(parent, ast.If):
                    guard = parent.test if child in parent.body else ast.UnaryOp(ast.Not(), parent.test)
                first = child.lineno  # type: ignore[attr-defined]
                lines |= dict.fromkeys(range(first, (returned.end_lineno or first) + 1), (returned, guard))
    return lines
