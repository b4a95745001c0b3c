"""`splitcheck.export`: torch's export, with the lines of helpers, and with errors that say what to change."""

import re
import traceback
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from splitcheck.core import files
from splitcheck.errors import SplitcheckError, UsageError, brief
from splitcheck.graph.nodes import INSTALLED
from splitcheck.toolchain.patches.exporting import helpers_recorded, of_the_model, partial_graph_unprinted

_DECIDES = re.compile(r"\b(if|elif|while|assert|and|or|not|bool)\b")
_FOR_A_BRANCH = (
    "Python decides there by a tensor's values, which export does not know. Compute both sides and choose with "
    "torch.where(condition, a, b), or run only one with torch.cond(condition, if_true, if_false, operands). "
    "If the answer is always the same, state it with torch._check"
)
_FOR_A_SIZE = (
    "A size or a number there depends on a tensor's values, which export does not know. Keep the size fixed, with a "
    "mask and torch.where, or state before that line what always holds, with torch._check"
)


def export(module: torch.nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any) -> ExportedProgram:
    if not isinstance(module, torch.nn.Module):
        raise UsageError(f"Export takes a torch.nn.Module, not {type(module).__name__}. Call it from one's `forward`.")
    if not isinstance(args, tuple | list) and not (args is None and kwargs):
        raise UsageError("To export a module, its inputs are needed as a tuple, such as args=(frame,).")
    if isinstance(module, torch._dynamo.OptimizedModule):  # from torch.compile
        module = module._orig_mod
    try:
        with helpers_recorded(__file__), partial_graph_unprinted():
            return torch.export.export(module, tuple(args or ()), kwargs, dynamic_shapes=dynamic_shapes, strict=False)
    except Exception as error:
        raise SplitcheckError(_explained(error)) from error


def _explained(error: Exception) -> str:
    """The user's innermost line, that of a library which it calls, and the way out."""
    frames = of_the_model(traceback.extract_tb(error.__traceback__)[1:])
    if not frames:
        return f"torch.export.export fails on the module. {_cause(error, '')}"
    own = [frame for frame in frames if not INSTALLED.match(frame.filename)]
    places = [_place(frame) for frame in (*own[-1:], frames[-1])]
    where = ", which calls ".join(dict.fromkeys(places))
    return f"torch.export.export fails at {where}. {_cause(error, frames[-1].line or '')}"


def _place(frame: traceback.FrameSummary) -> str:
    place = f"{files.shown(INSTALLED.sub('', frame.filename))}:{frame.lineno}"
    return f"{place} (`{frame.line}`)" if frame.line else place


def _cause(error: Exception, line: str) -> str:
    text = str(error)
    if isinstance(error, GuardOnDataDependentSymNode):
        checks = re.findall(r"^\s*\d\. (torch\._check.*)", text, re.MULTILINE)  # in the user's own variables
        example = f", such as {' or '.join(checks)}" if checks else ""
        return f"{_FOR_A_BRANCH if _DECIDES.search(line) else _FOR_A_SIZE}{example}."
    if fixes := re.search(r"^Suggested fixes:\n((?: +.*\n?)+)", text, re.MULTILINE):
        changes = "; ".join(map(str.strip, fixes[1].splitlines()))
        return f"The model does not take every size that dynamic_shapes allows. Change that to: {changes}"
    return brief(error)
