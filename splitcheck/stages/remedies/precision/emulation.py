"""Autocast on the program itself, in eager PyTorch. It only proposes: nothing is lowered, and no converter runs."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_map_only

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import HALVES, Call
from splitcheck.graph.execution.on_host import run_program
from splitcheck.graph.operator_kinds import INDEX_ARGUMENTS, is_cast
from splitcheck.graph.walks import writes_to
from splitcheck.stages.verify.simulated import RunOptions, SimulatedRun
from splitcheck.stages.verify.subject import Subject
from splitcheck.stages.verify.traces import Excerpt, dense_tensors, peak


class EmulatedModel:
    """Every value is held in float32. The `narrowed` steps round what they read and what they make."""

    def __init__(self, subject: Subject, narrowed: Collection[Node]) -> None:
        self.subject = subject
        self.in_engines: set[Node | None] = set()
        self._narrowed = {inner for node in narrowed for inner in nodes.with_inside(node)}
        self._half = subject.lowered.half or torch.float16

    def run(self, inputs: list[Any], options: RunOptions) -> SimulatedRun:
        run = SimulatedRun()

        def visit(call: Call) -> Any:
            return self._observed(call.node, self._result(call), run, options)

        run.outcome = run_program(self.subject.program, inputs, visit, torch.float32, options.state)
        return run

    def _result(self, call: Call) -> Any:
        node = call.node
        if not self._rounds(node):
            return call.run()
        if nodes.writes_in_place(node):
            return tree_map_only(Tensor, lambda written: written.copy_(self._rounded(written)), call.run())
        if nodes.is_view_or_write(node) and writes_to(node):  # a rounded copy would miss the write
            return call.run()
        arguments = tuple(self._argument(node, at, value) for at, value in enumerate(call.args))
        return tree_map_only(Tensor, self._rounded, replace(call, args=arguments).run())

    def _rounds(self, node: Node) -> bool:
        """The model's own casts to half precision round too, as does what its autocast blocks narrow."""
        is_inside = node.graph is not self.subject.program.graph
        return node in self._narrowed or (nodes.dtype(node) in HALVES and (is_cast(node) or is_inside))

    def _argument(self, node: Node, position: int, value: Any) -> Any:
        source = node.args[position]
        if isinstance(source, Node) and source in self._narrowed:
            return value
        is_integer = isinstance(value, Tensor) and value.dtype in (torch.int32, torch.int64)
        if is_integer and nodes.packet(node) and list(nodes.arguments(node))[position] not in INDEX_ARGUMENTS:
            value = value.float()
        return tree_map_only(Tensor, self._rounded, value)

    def _rounded(self, tensor: Tensor) -> Tensor:
        if tensor.is_floating_point():
            return tensor.to(self._half).to(tensor.dtype)
        return tensor

    def _observed(self, node: Node, value: Any, run: SimulatedRun, options: RunOptions) -> Any:
        if not isinstance(value, Tensor) or not dense_tensors(value):
            return value
        original = self._original_of(node)
        if node in self._narrowed and value.is_floating_point() and peak(value) == torch.inf:
            run.non_finite.add(original)
        if any(self._original_of(user) is not original for user in node.users):
            if options.substitute:
                value = options.substitute(original, value)
            run.excerpts.setdefault(original, []).append(Excerpt.of(value))
        return value

    def _original_of(self, node: Node) -> Node:
        producer = nodes.producer(node)
        return self.subject.origins.get(producer, producer)
