"""An exception in Torch-TensorRT's lowering as a message with its stage, the user's line and a remedy."""

import itertools
import re
import traceback
from pathlib import PurePath
from types import FrameType

from torch.fx import Node

from splitcheck import nodes
from splitcheck.errors import CompileRaises, SplitcheckError, UsageError, brief

_REMEDIES = {
    "to be on the same device": "Lowering makes some tensors on the GPU, so export the model there.",
    "include_self False": "Pass include_self=True, on a tensor filled with the reduction's neutral value.",
    "Tried to erase Node copy_": "Do not return a buffer that the model changes: return the new value, and copy it in.",
}
_ANY_OTHER = "compile() fails the same way, so write that step with other operators."


def blame(error: Exception) -> SplitcheckError:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, ValueError | AssertionError) and frames[-1].f_code.co_name in ("compile", "__post_init__"):
        return UsageError(f"Torch-TensorRT refuses these settings: {error}")
    if re.search("NVIDIA driver|CUDA driver|compiled with CUDA|support for cuda|CUDA.* backend", str(error)):
        return SplitcheckError(
            f"Lowering this CUDA export needs a GPU, or a CUDA build of torch 2.14 or newer{_place(frames)} "
            f"({brief(error)}). Audit a CPU export of the model."
        )
    remedy = next((text for pattern, text in _REMEDIES.items() if re.search(pattern, str(error))), None)
    where = _place(frames)
    remedy = remedy or (_ANY_OTHER if where else "Run with --verbose for the traceback.")
    said = brief(error).rstrip(".!")
    return CompileRaises(f"Torch-TensorRT's lowering failed in {_stage(frames)}{where}: {said}. {remedy}")


def _stage(frames: list[FrameType]) -> str:
    """The pass or the decomposition that was running; failing those, the step of `compile()`."""
    codes = [frame.f_code for frame in frames if PurePath(frame.f_code.co_filename).parent.name != "patches"]
    passes = [called for caller, called in itertools.pairwise(codes) if caller.co_filename.endswith("pass_manager.py")]
    decompositions = [code for code in codes if code.co_filename.endswith("_decompositions.py")]
    steps = [code for code in codes[1:] if code.co_name not in ("compile", "wrapper")]
    return next((code.co_name for code in (*reversed(passes), *decompositions, *steps)), "compile")


def _place(frames: list[FrameType]) -> str:
    """The node that the innermost frame was working on. A write-back has no line, so what it writes serves."""
    for frame in reversed(frames):
        names = (*frame.f_code.co_varnames[: frame.f_code.co_argcount], "node")
        for node in (value for name in names if isinstance(value := frame.f_locals.get(name), Node)):
            for each in (node, *reversed(node.all_input_nodes)):
                if source := nodes.source(each):
                    return f", at node {each.name} ({source})"
    return ""
