"""Reading a line of a `forward` for calls of helpers, whose own lines a plain export does not record."""

import builtins
import keyword
import re

import torch

_CALL = re.compile(r"(?<![\w.])(?P<whole>[A-Za-z_][\w.]*)\(|(?P<method>\.\w+)\(")
_COMPUTES = re.compile(r"[-+*/%@&|^~<>]|[=!]=|[\w)\]]\[")
_TORCH = ("torch.", "F.", "nn.")


def helpers_called(line: str, operator: str) -> list[str]:
    """What the line calls, but for torch's functions and Python's own. Nothing, if it calls the operator itself."""
    calls = _calls(line)
    if operator in map(last_name, calls):
        return []
    return [name for name in calls if not _is_torchs(name) and not _is_pythons(name)]


def only_calls(line: str) -> bool:
    """Whether the line is a whole statement that does nothing to a tensor itself."""
    code = line.partition("#")[0]
    is_whole = code.count("(") == code.count(")")
    return is_whole and not _COMPUTES.search(code) and not any(map(_is_torchs, _calls(code)))


def last_name(called: str) -> str:
    return called.rpartition(".")[2]


def _calls(line: str) -> list[str]:
    return list(dict.fromkeys(found["whole"] or found["method"] for found in _CALL.finditer(line.partition("#")[0])))


def _is_torchs(name: str) -> bool:
    owner, dot, last = name.rpartition(".")
    is_method = bool(dot) and owner != "self" and hasattr(torch.Tensor, last)
    return is_method or name.startswith(_TORCH) or name in ("abs", "sum", "pow", "round")


def _is_pythons(name: str) -> bool:
    return keyword.iskeyword(name) or hasattr(builtins, name) or name.startswith("math.")
