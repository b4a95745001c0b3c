"""What is compared after a call: the outputs, and the inputs and buffers that the model writes to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from splitcheck.core.jobs import EVERY_OUTPUT, Job
from splitcheck.errors import UsageError, suggestion
from splitcheck.graph import nodes
from splitcheck.graph.archive.load import Model
from splitcheck.graph.execution.difference import is_inexact
from splitcheck.graph.execution.on_host import Outcome, has_changed, state_after
from splitcheck.graph.execution.pieces import Pieces
from splitcheck.graph.interface import output_nodes, state_inputs
from splitcheck.graph.value_kinds import holds_positions, is_quantity
from splitcheck.graph.walks import first_writer, upstream_of
from splitcheck.stages.verify.deciding.compare import LIMITS, Expected, Limits, Part


@dataclass(frozen=True, eq=False)
class Watched:
    """One output, or one input or buffer that the model may write to."""

    name: str
    node: Node
    """The original's node that gives it."""
    upstream: set[Node]
    limits: Limits


class Outputs:
    def __init__(self, model: Model, coarse_steps: Mapping[Node, torch.dtype], job: Job) -> None:
        self._coarse_steps = coarse_steps
        self._job = job
        self._program = program = model.program
        self.inputs = nodes.user_inputs(program)
        self._inputs_of_both = self.inputs + (nodes.user_inputs(model.reference.program) if model.reference else [])
        self._makers = output_nodes(program)
        self._buffers = state_inputs(program)
        results = zip(program.graph_signature.output_specs, tree_leaves(program.graph.output_node().args), strict=True)
        self._new_values = {spec.target: node for spec, node in results if spec.target}
        self._watched: dict[str, Watched] = {}
        self._check_names([name for name, _ in (*job.max_relative_error, *job.max_absolute_error)])

    def pairs(self, inputs: list[Any], expected: Outcome, actual: Outcome) -> Iterator[tuple[Watched, Any, Any]]:
        """Each with the original's value and the compiled model's."""
        for (name, node), wanted, value in zip(self._makers.items(), expected.outputs, actual.outputs, strict=True):
            if isinstance(node, Node) and isinstance(wanted, Tensor | int | float):
                yield self._watch(name, node), wanted, value
        for node, before, wanted, value in zip(self.inputs, inputs, expected.inputs, actual.inputs, strict=True):
            if has_changed(before, wanted) or has_changed(before, value):
                yield self._watch(f"input {node.name}", self._writer(node, node.name)), wanted, value
        after = {**self._program.state_dict, **self._program.constants, **actual.buffers}
        for name in dict.fromkeys([*state_after(self._program, expected), *actual.buffers]):
            if name in self._buffers:
                watched = self._watch(f"buffer {name}", self._writer(self._buffers[name], name))
                yield watched, expected.buffers[name], after[name]

    def expected(self, watched: Watched, value: Any, maker: Node, made: Any, pieces: Pieces) -> Expected:
        """The value, in the pieces of what `maker` has `made`. That is a node of the original or of its reference."""
        labels = pieces.labels_of(made)
        if labels is None or labels.shape != value.shape:
            labels = None
            parts = {0: Part(is_exact=self._is_exact(value, maker, maker))}
        else:
            sources = {label: pieces.sources[label] for label in labels.flatten().bincount().nonzero()[:, 0].tolist()}
            parts = {label: Part(_name(node), self._is_exact(value, maker, node)) for label, node in sources.items()}
        return Expected(watched.name, value, watched.limits, labels, parts, nodes.dtype(watched.node))

    @property
    def always_empty(self) -> set[str]:
        """The outputs that have a fixed size of zero."""
        made = {name: nodes.tensors(node) for name, node in self._makers.items() if isinstance(node, Node)}
        return {name for name, tensors in made.items() if any(0 in tensor.shape for tensor in tensors)}

    def _is_exact(self, value: Any, maker: Node, source: Node | None) -> bool:
        if is_inexact(torch.as_tensor(value)):
            return source is not None and holds_positions(source)
        return not all(is_quantity(node, self._inputs_of_both) for node in (maker, source) if node)

    def _writer(self, written: Node, name: str) -> Node:
        return self._new_values.get(name) or first_writer(written)

    def _watch(self, name: str, node: Node) -> Watched:
        if name not in self._watched:
            upstream = upstream_of(node)
            default = max(LIMITS[self._coarse_steps.get(step)] for step in upstream)
            own = _limit_for(name, self._job.max_relative_error)
            absolute = _limit_for(name, self._job.max_absolute_error) or 0
            self._watched[name] = Watched(name, node, upstream, Limits(default, own, absolute))
        return self._watched[name]

    def _check_names(self, names: list[str]) -> None:
        """A misspelt name would limit nothing."""
        written = [f"buffer {name}" for name in self._buffers]
        written += [f"input {node.name}" for node in self.inputs]
        known = {EVERY_OUTPUT, *map(_plain, (*self._makers, *written))}
        for name in names:
            if _plain(name) not in known:
                raise UsageError(f"There is a limit for '{name}', which is no output.{suggestion(name, self._makers)}")


def _name(source: Node | None) -> str:
    return nodes.op_name(nodes.producer(source)) if source else "a constant"


def _limit_for(output: str, limits: Sequence[tuple[str, float]]) -> float | None:
    by_name = {_plain(name): limit for name, limit in limits}
    return by_name.get(_plain(output), by_name.get(EVERY_OUTPUT))


def _plain(name: str) -> str:
    """As a config's keys are read."""
    return name.strip().lower().replace("-", "_")
