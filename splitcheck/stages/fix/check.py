"""Running the original and the rewritten program on `verify`'s cases, to see that the rewrites keep the answer.

A rewrite may differ from its node in the last bits, and a rounding after it can turn those into a whole level. So each
is held to its rule's tolerance, and then given the original's result. Everything else must be exactly the same.
The recipe's verdict then holds the whole, with nothing given, against the original.
"""

from collections import defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_map_only

from splitcheck.errors import SplitcheckError
from splitcheck.graph import nodes
from splitcheck.graph.dimensions import symbols_of
from splitcheck.graph.execution.cpu_kernels import Call, CannotRun
from splitcheck.graph.execution.difference import difference
from splitcheck.graph.execution.on_host import Outcome, run_on_host, run_program
from splitcheck.report import Difference
from splitcheck.stages.fix.editor import Draft, RuleAt
from splitcheck.stages.fix.rule import Declined, Expected, Rule
from splitcheck.stages.fix.rules import RULES
from splitcheck.stages.remedies.search import Search
from splitcheck.stages.verify.cases import Case, Cases, Promise

_Result = tuple[RuleAt, int]
"""A step, and the index of one of its node's results."""


@dataclass(frozen=True)
class Checked:
    errors: dict[RuleAt, float]
    """The largest at each rewritten node. Like `outputs`, it is from the first sample."""
    outputs: Difference
    ran: set[RuleAt]
    """The steps whose nodes ran in some case."""
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _OriginalRun:
    case: Case
    outcome: Outcome
    visited: Collection[Node]
    expected: dict[_Result, deque[Expected]] = field(default_factory=dict)
    """What each rewritten node gave, each time that it ran."""


def check(search: Search, draft: Draft) -> Checked:
    """Runs the draft against the original. Raises `Declined` where it computes something else."""
    model = search.model
    model.require_real_operators()
    checker = _Checker(search, draft)
    cases = Cases(model, search.job, search.ranges)
    first: tuple[dict[RuleAt, float], Difference] | None = None
    sizes = []
    for promise in cases.promised(with_wide_input=True):
        if not (original := _kept(promise, checker)):
            continue
        errors = checker.hold_draft_to(original)
        sizes.append(symbols_of(original.case.inputs, model.program))
        if first is None:
            unaided = run_on_host(draft.program, original.case.inputs)
            first = errors, difference(original.outcome.outputs, unaided)
    assert first
    covered = "; ".join(cases.plan.covered(sizes, have_all_passed=True))
    return Checked(*first, checker.ran, (f"Sizes tried: {covered}.",) if covered else ())


def _kept(promise: Promise, checker: "_Checker") -> _OriginalRun | None:
    try:
        return promise.kept(checker.run_original)
    except CannotRun as error:
        raise SplitcheckError(
            f"Nothing was written: with {promise.name}, the original does not run on the CPU ({error}). "
            "Give it valid inputs with --inputs."
        ) from error


class _Checker:
    def __init__(self, search: Search, draft: Draft) -> None:
        self.ran: set[RuleAt] = set()
        self._program = search.model.program
        self._draft = draft
        self._originals = list(nodes.walk(self._program.graph_module))
        self._results = defaultdict[Node, list[_Result]](list)
        for step, index in draft.results:
            if len(step.place) == 1:
                self._results[self._originals[int(step.place[0])]].append((step, index))

    def run_original(self, case: Case) -> _OriginalRun:
        visited: set[Node] = set()
        expected = defaultdict[_Result, deque[Expected]](deque)

        def record(call: Call) -> Any:
            visited.add(call.node)
            call = case.steered(call, call.node)
            results = self._results.get(call.node, [])
            expect = self._rule_to_hold_to(call.node).expected if results else None
            if expect is None:
                return call.run()
            wanted = expect(replace(call, args=tree_map_only(Tensor, torch.clone, call.args)))
            for result in results:
                expected[result].append(wanted)
            if nodes.is_view_or_write(call.node):
                return call.run()
            return tree_map_only(Tensor, torch.clone, wanted.result)

        return _OriginalRun(case, run_program(self._program, case.inputs, record), visited, expected)

    def _rule_to_hold_to(self, node: Node) -> Rule:
        """A rewrite that has taken in an earlier one, such as of an FFT, has that one's error."""
        span = RULES[self._results[node][0][0].rule].span(node)
        first = next(member for member in span if member in self._results)
        step, _ = self._results[first][0]
        return RULES[step.rule]

    def hold_draft_to(self, original: _OriginalRun) -> dict[RuleAt, float]:
        draft = self._draft
        errors = defaultdict[RuleAt, float](float)
        held = defaultdict[Node, list[_Result]](list)
        for result in original.expected:
            if draft.results[result].users:
                held[draft.results[result]].append(result)

        def substitute(call: Call) -> Any:
            actual = original.case.steered(call, self._originals[int(draft.places[call.node][0])]).run()
            for step, index in held.get(call.node, ()):
                expected = original.expected[step, index].popleft()
                if error := expected.error(index, actual):
                    errors[step] = max(errors[step], error)
                    actual.copy_(expected.leaves[index])
            return actual

        try:
            outcome = run_program(draft.program, original.case.inputs, substitute)
        except CannotRun as error:
            raise Declined(f"its rewrite does not run ({error})") from error
        apart = difference(_all_of(original.outcome), _all_of(outcome)).max_error
        if apart != 0:
            by = f" by {apart:.2g}" if apart else ""
            raise Declined(f"its rewrite must be exact, and the model's outputs differ{by}")
        self.ran |= {step for step in draft.steps if self._has_run(step, original)}
        return errors

    def _has_run(self, step: RuleAt, original: _OriginalRun) -> bool:
        node = self._originals[int(step.place[0])]
        return node in original.visited or node.graph is self._program.graph


def _all_of(outcome: Outcome) -> list[Any]:
    return [outcome.outputs, outcome.inputs, outcome.buffers]
