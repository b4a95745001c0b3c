"""The lowered graph against the original program.

Where its outputs are not the original's, the two run side by side. Each lowered value that is the original's but for
rounding is then replaced with that, so rounding cannot pile up or tip a later tie. Only outputs and changed state
decide: lowering may well hold other values in between.

A model in half precision runs in float32 on both sides, so that this finds what lowering changes, and
leaves what half precision loses to the run of the compiled model.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map_only

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import Call, CannotRun, is_uninitialised, widened
from splitcheck.graph.execution.difference import largest_error
from splitcheck.graph.execution.on_host import Outcome, own_copy, run_program, steps
from splitcheck.graph.interface import state_inputs
from splitcheck.graph.walks import first_writer
from splitcheck.report import Status
from splitcheck.stages.verify.deciding.closeness import FULL_PRECISION, TOLERANCE, like, mismatch, spacing, tolerance_of
from splitcheck.stages.verify.deciding.findings import Findings, Mismatch
from splitcheck.stages.verify.runners.kernel import Reference
from splitcheck.stages.verify.runners.original import OriginalRun
from splitcheck.stages.verify.runners.run import stopped_at
from splitcheck.stages.verify.subject import Subject

Blame = tuple[Node, Mismatch]
"""A node of the program, and how its lowered form differs."""


def check_lowering(subject: Subject, original: OriginalRun) -> Findings:
    """The findings are about the nodes of the program that was lowered."""
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        alone = _SideBySide(subject, original).held_to(original.outcome)
        if alone.status == Status.PASSED:
            return alone
        try:
            return _SideBySide(subject, original).run()
        except CannotRun as error:  # in a rewrite
            return stopped_at(error.node, error)


class _SideBySide:
    def __init__(self, subject: Subject, original: OriginalRun) -> None:
        self._subject = subject
        self._case = original.case
        self._wide = original.original.wide
        self._program = subject.program
        lowered = subject.lowered
        self._lowered = lowered
        self._found = Findings()
        self._originals = lowered.originals
        self._position = {node: position for position, node in enumerate(self._originals)}
        graph = lowered.module.graph
        self._last_of = {nodes.origin(node): node for node in graph.nodes}
        self._tolerance = TOLERANCE[lowered.half] if lowered.half else FULL_PRECISION
        self._references: dict[int | None, Reference] = {}
        self._folded: dict[int | None, Reference] = {}  # of operators that lowering has made constants of
        self._blame: dict[Node, Blame] = {}
        for node in graph.find_nodes(op="get_attr"):  # lowering folds `empty` into a constant of whatever was there
            if nodes.origin(node) is not None and is_uninitialised(self._source_of(node)):
                self._blame[node] = self._source_of(node), Mismatch("")
        given = widened([own_copy(value) for value in (*self._case.inputs, *lowered.buffers.values())], self._wide)
        self._given = [
            torch.view_as_real(value) if nodes.is_complex(value) and not nodes.is_complex(node) else value
            for node, value in zip(graph.find_nodes(op="placeholder"), given, strict=True)
        ]
        self._steps = steps(lowered.module, self._given, self._visit_lowered)
        self._next: Node | None = next(self._steps)
        self._outputs: list[Any] | None = None

    def run(self) -> Findings:
        return self.held_to(run_program(self._program, self._case.inputs, self._visit_original, self._wide))

    def held_to(self, outcome: Outcome) -> Findings:
        """Runs what is left of the lowered graph."""
        self._catch_up(len(self._originals))
        if self._outputs is not None:
            self._compare(outcome, self._outputs)
        return self._found

    def _visit_original(self, call: Call) -> Any:
        position = self._position[call.node]
        call = self._case.steered(call, self._subject.origins.get(call.node, call.node))
        if position not in self._last_of or self._next is None:
            return call.run()
        reference = Reference(call, self._tolerance)
        self._references[position] = reference
        if self._last_of[position].op == "get_attr":
            self._folded[position] = reference
        self._catch_up(position)
        if position in self._references:  # its turn comes later, by when the model may have written to it
            reference.leaves = tree_map_only(Tensor, torch.clone, reference.leaves)
        return reference.result

    def _catch_up(self, position: int) -> None:
        """Run the lowered graph as far as the original has come."""
        while self._next and (nodes.origin(self._next) or 0) <= position:
            done = self._next
            try:
                self._next = next(self._steps)
            except StopIteration as end:
                self._next = None
                self._outputs = tree_leaves(end.value)
            except CannotRun as error:
                self._next = None
                self._found.add(stopped_at(self._source_of(error.node), error))
            if self._last_of[nodes.origin(done)] is done:
                self._references.pop(nodes.origin(done), None)

    def _visit_lowered(self, call: Call) -> Any:
        node = call.node
        args = tuple(map(self._as_in_the_original, node.args, call.args))
        call = replace(call, args=args, wide=self._wide)
        result = self._case.steered(call, self._subject.original_of(node)).run()
        if inherited := next(filter(None, map(self._blame.get, node.all_input_nodes)), None):
            self._blame[node] = inherited
        position = nodes.origin(node)
        reference = self._references.get(position)
        is_handed_on = any(nodes.origin(user) != position for user in node.users)
        if position is None or reference is None or not is_handed_on or not isinstance(result, Tensor):
            return result
        return self._matched(node, result, self._originals[position], reference)

    def _as_in_the_original(self, argument: Any, value: Any) -> Any:
        if not isinstance(argument, Node) or argument.op != "get_attr":
            return value
        position = nodes.origin(argument)
        if position is None or position not in self._folded or is_uninitialised(self._originals[position]):
            return value
        return self._matched(argument, value, self._originals[position], self._folded[position])

    def _matched(self, node: Node, result: Tensor, original: Node, reference: Reference) -> Tensor:
        """The original's value, if the result is that."""
        for index, leaf in enumerate(reference.leaves):
            if not isinstance(leaf, Tensor):
                continue
            expected = like(leaf, result)
            if expected.shape != result.shape or expected.is_floating_point() != result.is_floating_point():
                continue
            found = reference.mismatch(index, like(result, result))
            if found and reference.is_random:
                self._found.unchecked[original] = "lowering draws its random numbers in another way"
            elif found:
                self._blame.setdefault(node, (original, found))
                continue
            self._blame.pop(node, None)
            if not largest_error(expected, like(result, result)):
                return result
            return torch.empty_like(result, dtype=widened(result.dtype, self._wide)).copy_(expected)
        return result

    def _compare(self, outcome: Outcome, outputs: list[Any]) -> None:
        expected = [*outcome.outputs, *(outcome.buffers[name] for name in self._lowered.written_back)]
        returned = tree_leaves(self._lowered.module.graph.output_node().args[0])
        differing: dict[Node, Mismatch] = {}
        for node, wanted, value in zip(returned, expected, outputs, strict=True):
            if found := self._mismatch(wanted, value, nodes.dtype(node)):
                differing.setdefault(*self._blame.get(node, (self._source_of(node), found)))
        for node, wanted, value in zip(nodes.user_inputs(self._program), outcome.inputs, self._given, strict=False):
            if found := self._mismatch(wanted, value):
                message = f"the write to the input {node.name} is lost or wrong, and {found.message}"
                differing.setdefault(first_writer(node), replace(found, message=message))
        held = self._program.state_dict | self._program.constants
        kept = {*self._lowered.buffers, *self._lowered.written_attributes}  # as inputs, or by writing in place
        for name, node in state_inputs(self._program).items():
            if name not in kept and (found := self._mismatch(outcome.buffers[name], held[name].cpu())):
                message = f"the write to the buffer {name} is lost"
                differing.setdefault(first_writer(node), replace(found, message=message))
        for node in filter(differing.__contains__, self._originals):
            if is_uninitialised(node):
                self._found.unchecked[node] = "an output depends on memory that the model never fills"
            else:
                self._found.differing[node] = differing[node]

    def _mismatch(self, wanted: Any, value: Any, recorded: torch.dtype | None = None) -> Mismatch | None:
        """`recorded` is the type that the value has in the graph, and not in this widened run."""
        if not isinstance(wanted, Tensor | int | float):
            return None
        actual = like(value, torch.as_tensor(value))
        return mismatch(like(wanted, actual), actual, max(self._tolerance, tolerance_of([wanted])), spacing(recorded))

    def _source_of(self, node: Any) -> Node:
        """Where no one operator is to blame, as for a constant that lowering folded: the last on the way."""
        original = self._lowered.original_of(node) if isinstance(node, Node) else None
        return original or next(filter(nodes.is_operator, reversed(self._originals)), self._originals[0])
