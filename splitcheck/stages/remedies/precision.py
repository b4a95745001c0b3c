"""Which steps to keep in float32, so that a model in half precision gives the right outputs.

Adding one operator at a time shows no gain until a whole stretch is kept. So the stretch is read off the reference run.
"""

import math
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from torch.fx import GraphModule, Node

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import HALVES
from splitcheck.graph.nodes import aten
from splitcheck.graph.operator_kinds import PRODUCTS
from splitcheck.stages.remedies.remedy import Remedy, setting
from splitcheck.stages.remedies.search import Trial
from splitcheck.stages.verify.traces import LARGEST_HALF
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.settings import qualified
from splitcheck.toolchain.install.upstream import has

_ACTION = "keep some steps in float32"


def for_operators(trial: Trial, names: Iterable[str | None]) -> Iterator[Remedy]:
    """Keeps autocast from operators that fail to lower or convert, or are wrong, in the type that it gave them."""
    operators = sorted({qualified(name) for name in names if name})
    if operators and trial.settings.get("enable_autocast"):
        yield setting(_ACTION, autocast_excluded_ops=operators)


def for_losses(trial: Trial) -> Iterator[Remedy]:
    """Ever larger sets of steps. Convolutions and matrix products are among them only where they overflow."""
    verdict = trial.verdict
    if not verdict.losses or not has(Hook.AUTOCAST):
        return
    peaks = verdict.peaks.items()
    losses = verdict.losses
    large = _with_readers(node for node, peak in peaks if LARGEST_HALF / 2 < peak < math.inf)
    overflowing = {loss.node for loss in losses if loss.is_overflow}
    amplified = [loss for loss in losses if not loss.is_overflow]
    rounded = _light_ancestors(loss.shown_by or loss.node for loss in amplified)
    rounded |= set(filter(_is_light, _with_readers(loss.node for loss in amplified)))
    masks = set(filter(_is_light, _with_readers(node for node, peak in peaks if peak == math.inf)))
    every_light = set(filter(_is_light, trial.lowering.model.program.graph.nodes))
    if trial.partitioner.lowered.half != HALVES[0]:  # bfloat16 has the range of float32
        large = masks = set()
    least = large | overflowing if overflowing else rounded
    for steps in (least, large | overflowing | rounded | masks, large | overflowing | every_light):
        if steps:
            yield _in_float32(trial, trial.lowering.verifier.subject.standing_for(steps))


def _in_float32(trial: Trial, steps: Collection[Node]) -> Remedy:
    """Light steps go by operator, which makes a short list. A product goes by its module, so that the others stay."""
    steps = [node for node in steps if nodes.is_operator(node) and nodes.packet(node) and nodes.tensors(node)]
    operators = {qualified(nodes.op_name(node)) for node in steps if _is_light(node) and _has_floats(node)}
    modules = {f"{re.escape(nodes.written_at(node).module)}$" for node in steps if not _is_light(node)}
    settings: dict[str, Any] = {"autocast_excluded_ops": sorted(operators), "autocast_excluded_nodes": sorted(modules)}
    if not trial.settings.get("enable_autocast"):  # in a model that is half already, an exclusion widens
        half = nodes.dtype_name(trial.partitioner.lowered.half)
        settings = {"enable_autocast": True, "autocast_low_precision_type": half, **settings}
    return setting(_ACTION, **{name: value for name, value in settings.items() if value})


def _is_light(node: Node) -> bool:
    return nodes.is_operator(node) and nodes.packet(node) not in PRODUCTS


def _has_floats(node: Node) -> bool:
    """Autocast leaves alone a cast, and a step that reads no floats and makes none."""
    is_left_alone = nodes.packet(node) in nodes.CASTS or not node.all_input_nodes
    return not is_left_alone and any(map(nodes.is_float, (node, *node.all_input_nodes)))


def _with_readers(steps: Iterable[Node]) -> set[Node]:
    """Autocast narrows a step's inputs, so whatever reads a large value must be kept too."""
    return {node for step in steps for node in (step, *step.users)}


def _light_ancestors(steps: Iterable[Node]) -> set[Node]:
    """The steps and all that they follow from, back to the nearest product."""
    found, waiting = set[Node](), list(steps)
    while waiting:
        node = waiting.pop()
        if node not in found and node.op == "call_function" and nodes.packet(node) not in PRODUCTS:
            found.add(node)
            waiting += node.all_input_nodes
    return found


def half_share(lowered: GraphModule) -> float:
    """The share of the floating-point arithmetic that runs in half precision, by multiplications and elements."""
    work = {True: 0, False: 0}
    for node in filter(nodes.is_operator, nodes.walk(lowered)):
        made = next(iter(nodes.tensors(node)), None)
        is_move = nodes.is_view_or_write(node) or nodes.packet(node) in (*nodes.CASTS, aten._reshape_copy, aten.clone)
        if made and made.bytes and "float" in made.dtype and not is_move:
            is_half = made.dtype.endswith("16")
            work[is_half] += made.bytes // (2 if is_half else 4) * _terms(node)
    return work[True] / (work[True] + work[False] or 1)


def _terms(node: Node) -> int:
    """How many products go into each element of the result."""
    if nodes.packet(node) not in PRODUCTS:
        return 1
    shapes: list[Any] = [getattr(nodes.value(argument), "shape", ()) for argument in node.args]
    if nodes.is_attention(node):
        sizes = [2, shapes[1][-2]]
    elif "conv" in nodes.op_name(node):
        sizes = shapes[1][1:]
    else:
        sizes = shapes[1 if "add" in nodes.op_name(node) else 0][-1:]
    return math.prod(nodes.exported_size(size) or 1 for size in sizes)
