"""Running the original and the rewritten program side by side, to see that the rewrites keep the answer.

A rewrite may differ from its node in the last bits, and a rounding after it can turn those into a whole level. So each
is held to its rule's tolerance, and then given the original's result. Everything else must be exactly the same.
The recipe's verdict then holds the whole, with nothing given, against the original.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils._pytree import tree_map_only

from splitcheck.errors import SplitcheckError
from splitcheck.graph import nodes
from splitcheck.graph.dimensions import symbols_of
from splitcheck.graph.execution.cpu_kernels import Call, CannotRun
from splitcheck.graph.execution.difference import difference
from splitcheck.graph.execution.on_host import run_on_host, run_program
from splitcheck.report import Difference
from splitcheck.stages.fix.editor import Draft, RuleAt
from splitcheck.stages.fix.rule import Declined, Expected
from splitcheck.stages.fix.rules import RULES
from splitcheck.stages.remedies.search import Search
from splitcheck.stages.verify.cases import Case, Cases


@dataclass
class Checked:
    errors: dict[RuleAt, float] = field(default_factory=dict)
    """Of each step whose node has run, in the first case in which it did."""
    outputs: Difference | None = None
    notes: tuple[str, ...] = ()


def check(search: Search, draft: Draft) -> Checked:
    """On `verify`'s cases. Raises `Declined` where the draft computes something else."""
    model = search.model
    model.require_real_operators()
    cases = Cases(model, search.job, search.ranges)
    checked = Checked()
    sizes = []
    for promise in cases.promised(with_wide_input=True):
        try:
            original = promise.kept(lambda case: SideBySide(model.program, draft, case))
        except CannotRun as error:
            raise SplitcheckError(
                f"Nothing was written: with {promise.name}, the original does not run on the CPU ({error}). "
                "Give it valid inputs with --inputs."
            ) from error
        if original:
            checked.errors = original.run_draft() | checked.errors
            sizes.append(symbols_of(original.case.inputs, model.program))
            if checked.outputs is None:
                checked.outputs = difference(original.outcome.outputs, run_on_host(draft.program, original.case.inputs))
    if covered := "; ".join(cases.plan.covered(sizes, have_all_passed=True)):
        checked.notes = (f"Sizes tried: {covered}.",)
    return checked


class SideBySide:
    """Making it runs the original on the case, and raises `CannotRun` where that refuses it."""

    def __init__(self, original: ExportedProgram, draft: Draft, case: Case) -> None:
        self.case = case
        self.visited: set[Node] = set()
        self._draft = draft
        self._rules = {step.place.original: RULES[step.rule] for step, _ in draft.results.values()}
        self._expected = defaultdict[Node, list[Expected]](list)
        self.outcome = run_program(original, case.inputs, self._record)

    def _record(self, call: Call) -> Any:
        """A rewrite that has taken in an earlier one, such as of an FFT, is held to that one's tolerance."""
        node = call.node
        self.visited.add(node)
        call = self.case.steered(call, node)
        if node not in self._rules:
            return call.run()
        first = next(member for member in self._rules[node].span(node) if member in self._rules)
        expected = self._rules[first].expected(replace(call, args=_cloned(call.args)))
        self._expected[node].append(expected)
        return call.run() if nodes.is_view_or_write(node) else _cloned(expected.result)

    def run_draft(self) -> dict[RuleAt, float]:
        """Gives the largest error of each step that ran, or raises `Declined`."""
        draft = self._draft
        errors = {step: 0.0 for step in draft.steps if step.place.original in self.visited}
        due = {holder: deque(self._expected[step.place.original]) for holder, (step, _) in draft.results.items()}

        def substitute(call: Call) -> Any:
            actual = self.case.steered(call, draft.places[call.node].original).run()
            if due.get(call.node) and call.node.users:
                step, index = draft.results[call.node]
                expected = due[call.node].popleft()
                expected.require(index, actual)
                error = difference(expected.leaves[index], actual).max_error
                errors[step] = max(errors[step], error or 0)
                if error != 0:
                    unexpanded = tuple(slice(None if stride else 1) for stride in actual.stride())
                    actual[unexpanded] = expected.leaves[index][unexpanded]
            return actual

        try:
            outcome = run_program(draft.program, self.case.inputs, substitute)
        except CannotRun as error:
            raise Declined(f"its rewrite does not run ({error})") from error
        apart = difference(vars(self.outcome), vars(outcome)).max_error
        if apart != 0:
            by = f" by {apart:.2g}" if apart else ""
            raise Declined(f"its rewrite must be exact, and the outputs differ{by}")
        return errors


def _cloned(values: Any) -> Any:
    return tree_map_only(torch.Tensor, torch.clone, values)
