"""The runs that a model is verified on: which inputs, sizes and branches, and whether they fit in memory."""

import contextlib
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from splitcheck.core.jobs import Options
from splitcheck.errors import SplitcheckError
from splitcheck.graph import nodes
from splitcheck.graph.archive.load import Model
from splitcheck.graph.dimensions import dynamic_dimensions
from splitcheck.graph.execution.inputs import at_other_sizes, livelier, model_inputs, stretched
from splitcheck.graph.execution.on_host import CannotRun
from splitcheck.report import human_text
from splitcheck.stages.verify.findings import Findings
from splitcheck.stages.verify.lowering import check_lowering
from splitcheck.stages.verify.reference import ReferenceRun
from splitcheck.toolchain.partitioning.lower import Lowered


class Run(NamedTuple):
    where: str
    """How it differs from the first run, in words. Empty for that one."""
    reference: ReferenceRun
    lowering: Findings


class Runs:
    """Runs the original and its lowered graph. Raises `CannotRun` where the original fails on its own inputs."""

    def __init__(self, model: Model, lowered: Lowered, options: Options) -> None:
        self._program, self._lowered = model.program, lowered
        self.all: list[Run] = []
        self.notes: list[str] = []
        inputs = model_inputs(model, options)
        _require_memory(model.program, inputs, is_half=bool(lowered.half))
        self._add("", inputs)
        seeded = None if options.inputs else livelier(model.program, inputs, options)
        if seeded and self._try("on seeded inputs", seeded):
            self.notes.append("Also tried on seeded inputs, since a sample is constant or not finite.")
            inputs = seeded
        elif seeded:
            self.notes.append(
                "A sample is constant, and the model refuses seeded inputs. Give real ones with --inputs."
            )
        if dynamic_dimensions(model.program):
            self.notes.append(self._add_another_size(inputs, options))
        if untaken := self._untaken(model.program.graph.nodes):
            originals = list(nodes.walk(model.program.graph_module))
            forced = {originals.index(node): takes_first for node, takes_first in untaken.items()}
            self._try("in the branch that the inputs do not take", inputs, forced)

    def _add(self, where: str, inputs: list[Any], forced: Any = None) -> None:
        reference = ReferenceRun(self._program, inputs, torch.float32 if self._lowered.half else None, forced or {})
        self.all.append(Run(where, reference, check_lowering(reference, self._lowered)))

    def _try(self, where: str, inputs: list[Any], forced: Any = None) -> bool:
        try:
            self._add(where, inputs, forced)
        except CannotRun:  # the model asserts something of its inputs
            return False
        return True

    def _add_another_size(self, inputs: list[Any], options: Options) -> str:
        for sizes, seeded in at_other_sizes(self._program, options):
            if self._try(f"at {sizes}", stretched(self._program, inputs, seeded)) or self._try(f"at {sizes}", seeded):
                return f"Also tried at {sizes}."
        return "Other sizes are unchecked: the original does not run on inputs of a second size."

    def unvisited(self) -> dict[Node, str]:
        """Each `cond`, at any depth, with a branch that no run took."""
        why = "no run took one of its branches. Give inputs that do, with --inputs"
        return dict.fromkeys(self._untaken(nodes.walk(self._program.graph_module)), why)

    def _untaken(self, graph: Any) -> dict[Node, bool]:
        """Each `cond` with a branch that has not run, and whether that branch is the first."""
        visited = {node for run in self.all for node in run.reference.samples}
        untaken = {}
        for node in (node for node in graph if node.target is torch.ops.higher_order.cond):
            for index, branch in enumerate(nodes.branches(node)):
                if (steps := list(filter(nodes.is_operator, branch.graph.nodes))) and visited.isdisjoint(steps):
                    untaken[node] = index == 0
        return untaken


def _require_memory(program: ExportedProgram, inputs: list[Any], is_half: bool) -> None:
    """Two runs go side by side, and a model in half precision is widened."""
    exported = sum(tensor.bytes or 0 for tensor in nodes.tensors(*nodes.user_inputs(program)))
    given = sum(value.nbytes for value in inputs if isinstance(value, torch.Tensor))
    needed, free = int(2 * _most_bytes_alive(program, is_half) * given / (exported or 1)), _free_memory()
    if needed > free:
        raise SplitcheckError(
            f"Verifying needs about {human_text.size(needed)} of memory, and {human_text.size(free)} is free. Use a "
            "smaller batch or frame, with --size or --inputs for a dynamic dimension, or else in a smaller export."
        )


def _most_bytes_alive(program: ExportedProgram, is_half: bool) -> int:
    last_reader = {source: node for node in program.graph.nodes for source in node.all_input_nodes}
    alive: dict[Node, int] = {}
    most = 0
    for node in filter(nodes.is_operator, program.graph.nodes):
        if not nodes.is_view_or_write(node):
            alive[node] = sum((x.bytes or 0) * (2 if is_half and "16" in x.dtype else 1) for x in nodes.tensors(node))
        most = max(most, sum(alive.values()))
        for source in (node, *node.all_input_nodes):
            if last_reader.get(source, node) is node:
                alive.pop(source, None)
    return most


def _free_memory() -> int:
    free: int = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):  # a container's limit, which psutil does not see
        return min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free
