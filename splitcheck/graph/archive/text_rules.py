"""Allow-lists for the strings that torch evaluates or pastes into generated code. Each returns the string."""

import ast
import functools
import re

from splitcheck.graph.archive import bounds

_QUOTING = re.compile(r"""['"\\\x00-\x1f\x7f\x85\u2028\u2029]""")
_SYMBOL = re.compile(r"[A-Za-z]{1,8}\d{1,9}")
_NUMBER = re.compile(r"[-+]?\d{1,400}(\.\d{0,400})?(e[-+]?\d{1,3})?")
_POWERS = {"Pow", "PowByNatural", "FloatPow", "LShift"}
_FUNCTIONS = _POWERS | set(
    """Abs Add And CeilDiv CeilToInt CleanDiv Eq Equality ExprCondPair Float FloatTrueDiv FloorDiv FloorToInt Ge
    GreaterThan Gt Identity Integer IntTrueDiv IsNonOverlappingAndDenseIndicator Le LessThan Lt Max Min Mod
    ModularIndexing Mul Ne Not Or Piecewise PythonMod Rational RoundDecimal RoundToInt RShift StrictGreaterThan
    StrictLessThan Symbol ToFloat TruncToFloat TruncToInt Unequality Where ceiling floor OpaqueUnaryFn_sqrt
    OpaqueUnaryFn_log2 BitwiseFn_bitwise_and BitwiseFn_bitwise_or""".split()  # noqa: SIM905
)
_CONSTANTS = {"true", "false", "oo", "int_oo"}


def identifier(text: str) -> str:
    if text and not text.isidentifier():
        raise bounds.unsafe("the name", text)
    return text


def quotable(text: str) -> str:
    """Text that stays text between quotes in generated code."""
    if _QUOTING.search(text):
        raise bounds.unsafe("the text", text)
    return text


def attribute_path(text: str) -> str:
    if any(part.startswith("__") and part.endswith("__") for part in text.split(".")):
        raise bounds.unsafe("the attribute", text)
    return quotable(text)


@functools.lru_cache(maxsize=4096)
def size_expression(text: str) -> str:
    """A size as sympy's `srepr` writes it. torch hands it to `sympify`, which calls `eval`."""
    if len(text) > bounds.EXPRESSION_CHARS:
        raise bounds.over("characters in a size expression", bounds.EXPRESSION_CHARS)
    try:
        allowed = text.isascii() and text.isprintable() and _is_size(ast.parse(text, mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError, ValueError):
        allowed = False
    if not allowed:
        raise bounds.unsafe("the size expression", text)
    return text


def _is_size(node: ast.expr, in_power: bool = False) -> bool:
    match node:
        case ast.Constant(value=int() | float()):
            return True
        case ast.Name(id=name):
            return name in _CONSTANTS or bool(_SYMBOL.fullmatch(name))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return _is_size(operand, in_power)
        case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords) if name in _FUNCTIONS:
            if not all(key.arg and _is_small(key.value) for key in keywords):
                return False
            match name, args:
                case "Symbol" | "Float", [ast.Constant(value=str(text))]:
                    return bool((_SYMBOL if name == "Symbol" else _NUMBER).fullmatch(text))
            if name in _POWERS:  # a tower of powers would take for ever to evaluate
                return not in_power and len(args) == 2 and _is_small(args[1]) and _is_size(args[0], True)
            return all(_is_size(arg, in_power) for arg in args)
    return False


def _is_small(node: ast.expr) -> bool:
    match node:
        case ast.Constant(value=int(number) | float(number)):
            return abs(number) <= bounds.EXPONENT
        case (
            ast.UnaryOp(op=ast.USub(), operand=inner) | ast.Call(func=ast.Name(id="Integer"), args=[inner], keywords=[])
        ):
            return _is_small(inner)
        case ast.Call(func=ast.Name(id="Float"), args=[ast.Constant(value=str(text))]):
            return _is_size(node) and abs(float(text)) <= bounds.EXPONENT
    return False
