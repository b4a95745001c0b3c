"""Whose fault an exception is, and one in lowering as a message with its stage, the user's line and a remedy."""

import itertools
import re
import traceback
from types import FrameType

from torch.fx import Node

from splitcheck.errors import CompileRaises, NeedsGpu, SplitcheckError, UsageError, brief, raise_if_out_of_resources
from splitcheck.graph import nodes

_REMEDIES = {
    "to be on the same device": "Lowering makes some tensors on the GPU, so export the model there.",
    "include_self False": "Pass include_self=True, on a tensor filled with the reduction's neutral value.",
    "Tried to erase Node copy_": "Do not return a buffer that the model changes: return the new value, and copy it in.",
}
NEEDS_A_GPU = "NVIDIA driver|CUDA driver|compiled with CUDA|support for cuda|CUDA.* backend"
_ANY_OTHER = "compile() fails the same way, so write that step with other operators."
_PASSING_THROUGH = tuple(f"splitcheck.toolchain.patches.{name}" for name in ("no_gpu", "origins", "complex_passes"))
"""These patches stand between Torch-TensorRT and the operators that it runs."""


class Refused(Exception):
    """Raised by splitcheck on TensorRT's behalf, where TensorRT only logs its refusal."""


def require_upstreams(error: Exception, or_torchs: bool = False) -> None:
    """Raises the error again, unless Torch-TensorRT's code raised it, so that a real `compile()` would too."""
    upstreams = ("torch_tensorrt", "torch.export") if or_torchs else ("torch_tensorrt",)
    raise_if_out_of_resources(error)
    if isinstance(error, Refused):
        return
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    for module in reversed(modules):
        if module.startswith(upstreams) and not isinstance(error, SplitcheckError):
            return
        if module.startswith("splitcheck") and not module.startswith(_PASSING_THROUGH):
            break
    raise error


def blame(error: Exception) -> SplitcheckError:
    require_upstreams(error)
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, ValueError | AssertionError) and frames[-1].f_code.co_name in ("compile", "__post_init__"):
        return UsageError(f"Torch-TensorRT refuses these settings: {error}")
    if re.search(NEEDS_A_GPU, str(error)):
        return NeedsGpu(
            f"Lowering this CUDA export needs a GPU, or a CUDA build of torch 2.14 or newer{_place(frames)} "
            f"({brief(error)}). Audit a CPU export of the model."
        )
    remedy = next((text for pattern, text in _REMEDIES.items() if re.search(pattern, str(error))), None)
    where = _place(frames)
    remedy = remedy or (_ANY_OTHER if where else "Run with --verbose for the traceback.")
    said = brief(error).rstrip(".!")
    cause = f"Torch-TensorRT's lowering failed in {_stage(frames)}{where}: {said}."
    failure = CompileRaises(f"{cause} {remedy}")
    failure.cause = cause
    if node := node_at_work(frames):
        failure.op = nodes.written_as(node)
    return failure


def _stage(frames: list[FrameType]) -> str:
    """The pass or the decomposition that was running; failing those, the step of `compile()`."""
    codes = [frame.f_code for frame in frames if not frame.f_globals.get("__name__", "").startswith("splitcheck")]
    passes = [called for caller, called in itertools.pairwise(codes) if caller.co_filename.endswith("pass_manager.py")]
    decompositions = [code for code in codes if code.co_filename.endswith("_decompositions.py")]
    steps = [code for code in codes if code.co_name not in ("compile", "wrapper")]
    return next((code.co_name for code in (*reversed(passes), *decompositions, *steps)), "compile")


def _place(frames: list[FrameType]) -> str:
    node = node_at_work(frames)
    if node and (source := nodes.source(node)):
        return f", at node {node.name} ({source})"
    return ""


def node_at_work(frames: list[FrameType]) -> Node | None:
    """The node that the innermost frame was working on. A write-back has no line, so what it writes serves."""
    held = []
    for frame in reversed(frames):
        names = (*frame.f_code.co_varnames[: frame.f_code.co_argcount], "node")
        held += [value for name in names if isinstance(value := frame.f_locals.get(name), Node)]
    near = (other for node in held for other in (node, *reversed(node.all_input_nodes)))
    return next(filter(nodes.source, near), next(iter(held), None))
