"""Choosing the rewrites: try a rule at each node that is in trouble, ask Torch-TensorRT again, and keep what helps."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence

from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from splitcheck.core.reasons import MEANT
from splitcheck.errors import CompileRaises, SplitcheckError, brief
from splitcheck.graph import nodes
from splitcheck.graph.attention_layouts import broken_reader
from splitcheck.stages.fix.assessment import Assessment
from splitcheck.stages.fix.editor import Draft, Edit, Editor, RuleAt
from splitcheck.stages.fix.forms import edit_at
from splitcheck.stages.fix.hard_inputs import HardInputs
from splitcheck.stages.fix.rule import Declined, Trigger
from splitcheck.stages.fix.rules import RULES, TRANSFORMS
from splitcheck.stages.remedies.fewest import culprit, fewest
from splitcheck.stages.remedies.search import Search

_DEEPEST = 6
_NO_GAIN = "rewriting it does not improve the partition"
_NEEDS_THE_DATA = (GuardOnDataDependentSymNode, DataDependentOutputException, DynamicOutputShapeException)
"""What torch raises where a trace would have to know the values."""


def _triggers_of_the_whole(search: Search) -> Iterator[Trigger]:
    original = search.original
    if original.compile_error or any(map(nodes.is_complex, original.plan.refused)):
        yield Trigger.COMPLEX
    may_get_another_kernel = original.call.moves_the_program or search.job.precision or original.refusal
    if may_get_another_kernel and broken_reader(search.model.program.graph_module):
        yield Trigger.LAYOUT


class Rewriter:
    def __init__(self, search: Search, allow: Collection[str]) -> None:
        self._search = search
        self._allow = set(allow)
        triggers = set(_triggers_of_the_whole(search))
        self._finishing = [name for name, rule in RULES.items() if rule.trigger in triggers]
        if search.original.refusal:  # no node is then seen to fall back
            self._finishing[:0] = TRANSFORMS
        """These rules are applied to every draft, wherever they fit."""
        self.tried: dict[RuleAt, str] = {}
        """With why the step is left out, if it is."""
        self._hard_inputs = HardInputs(search.job.fix)
        self.lacks_hard_inputs: dict[RuleAt, str | None] = {}
        self._pruned: Assessment | None = None
        self.base = self._assess([])
        """With the finishing rules alone."""
        self.best = self.base

    def run(self, verifying: bool = False) -> None:
        """Adds and drops steps until none helps. When `verifying`, wrong values count as trouble too."""
        while True:
            if verifying:
                self.best.verify()
            if proposed := self._proposals():
                self._add(proposed)
            elif not self._drop_broken() and not self._drop_useless():
                break
        # A cure can bring a node that fails into an engine that is now large enough.
        fails = self.best.failing and self.best.as_set.conversion.failures
        is_newly_failing = fails and not self.base.as_set.conversion.failures
        if self.best.result > self.base.result or is_newly_failing:
            self.drop(self.chosen_steps, "the model would not convert with it" if is_newly_failing else _NO_GAIN)

    def serve_the_unmoved_file_too(self) -> None:
        """It may be compiled as it is. So what falls back only on the CPU is rewritten, if that does no harm."""
        moved = self.best
        try:
            unmoved = Assessment(self._search, moved.draft, device="cpu")
        except CompileRaises:
            return
        refused = [node for node in unmoved.fallbacks if node not in moved.fallbacks]
        self._add(self._first_offers(refused, Trigger.TROUBLE))
        if self.best.result > moved.result:
            self.best = moved

    def add_for_half_precision(self, spoilt: Iterable[Node]) -> None:
        """A rewrite may let such nodes of the best draft do without float32."""
        self._add(self._first_offers(spoilt, Trigger.WRONG_VALUES))

    def drop(self, steps: Collection[RuleAt], why: str) -> None:
        self.tried |= dict.fromkeys(steps, why)
        if any(step.rule in self._finishing for step in steps):
            self.base = self._assess([])
        self.best = self._without(steps)

    @property
    def chosen_steps(self) -> list[RuleAt]:
        """Those of the best draft that are there to cure a node."""
        return [step for step in self.best.draft.steps if step.rule not in self._finishing]

    def draft(self, steps: Sequence[RuleAt], finishing: Collection[str] = ()) -> Draft:
        """The original with these steps applied. One is skipped where an earlier one has taken its node away."""
        editor = Editor(self._search.model.program)
        for step in steps:
            self._apply(step, editor)
        for rule in finishing:
            for step in [RuleAt(place, rule) for place in editor.places()]:
                if step not in self.tried:
                    self._apply(step, editor)
        for step in steps:
            if any(maker.rule in finishing for maker in step.place.made_by):  # its node is there only now
                self._apply(step, editor)
        return editor.finish()

    def _apply(self, step: RuleAt, editor: Editor) -> None:
        node = editor.node_at(step.place)
        try:
            if node and (edit := self._edit(step, node)):
                editor.apply(step, edit)
        except (Declined, *_NEEDS_THE_DATA) as why:
            if step in self.tried:
                self.tried[step] = str(why)

    def _assess(self, steps: list[RuleAt]) -> Assessment:
        draft = self.draft(steps, self._finishing) if steps or self._finishing else None
        if draft is None or not draft.steps:  # the original has been lowered already
            draft = Draft.of(self._search.model.program, self._search.model.program)
        return Assessment(self._search, draft)

    def _trial(self, steps: list[RuleAt]) -> Assessment:
        return self._assess(steps) if steps else self.base

    def _without(self, steps: Collection[RuleAt]) -> Assessment:
        return self._trial([step for step in self.chosen_steps if step not in steps])

    def _proposals(self) -> list[RuleAt]:
        best = self.best
        wrong = {node.target for node in best.differing}
        alike = (node for node in nodes.walk(best.draft.program.graph_module) if node.target in wrong)
        if proposed := self._first_offers(alike, Trigger.WRONG_VALUES):  # one layer's fault can hide the next one's
            return proposed
        if proposed := self._first_offers(best.makers_of_symbols(), Trigger.NEW_SYMBOL):
            return proposed
        refused = [node for node, reasons in best.fallbacks.items() if all(why.code not in MEANT for why in reasons)]
        return self._first_offers([*refused, *best.failing, *best.differing], Trigger.TROUBLE)

    def _first_offers(self, in_trouble: Iterable[Node], trigger: Trigger) -> list[RuleAt]:
        """For each node, the first rule that has not been tried there and has an offer."""
        draft = self.best.draft
        rules = [rule for rule in RULES.values() if rule.trigger == trigger and rule.name not in self._finishing]
        proposed: list[RuleAt] = []
        for node in dict.fromkeys(in_trouble):
            if not nodes.is_operator(node) or len(draft.places[node].made_by) >= _DEEPEST:
                continue
            for step in (RuleAt(draft.places[node], rule.name) for rule in rules):
                if step not in self.tried and self._is_offered(step, node):
                    proposed.append(step)
                    break
        return proposed

    def _is_offered(self, step: RuleAt, node: Node) -> bool:
        try:
            if self._edit(step, node):
                self.tried[step] = _NO_GAIN
                return True
        except Declined as why:
            self.tried[step] = str(why)
        except _NEEDS_THE_DATA:
            self.tried[step] = "its rewrite needs a size or a value that depends on the data"
        return False

    def _edit(self, step: RuleAt, node: Node) -> Edit | None:
        rule = RULES[step.rule]
        edit = edit_at(node, rule)
        if edit and rule.needs_allow and rule.name not in self._allow:
            raise Declined(f"add --allow {rule.name} to rewrite it. Its numerical cost: {rule.cost}")
        if edit:
            self.lacks_hard_inputs[step] = self._hard_inputs.check(rule, node)
        return edit

    def _add(self, steps: list[RuleAt]) -> None:
        """Adds the steps, but for those with which the model does not lower."""

        def trial_with(some: list[RuleAt]) -> Assessment:
            return self._trial([*self.chosen_steps, *some])

        while steps:
            try:
                self.best = trial_with(steps)
                return
            except SplitcheckError as error:
                failing, why = culprit(steps, trial_with, SplitcheckError, error)
            self.tried[failing] = f"its rewrite fails ({brief(why)})"
            steps = [step for step in steps if step != failing]

    def _drop_broken(self) -> bool:
        for made, why in ((self.best.failing, "does not convert"), (self.best.differing, "computes something else")):
            if steps := self.best.steps_behind(made).intersection(self.chosen_steps):
                self.tried |= dict.fromkeys(steps, f"its rewrite {why} in TensorRT")
                sound = self.chosen_steps[: min(map(self.chosen_steps.index, steps))]
                for later in set(self.chosen_steps).difference(sound, steps):  # it may have been for their damage
                    del self.tried[later]
                self.best = self._trial(sound)
                return True
        return False

    def _drop_useless(self) -> bool:
        """A step that cures its node stays. Each of the others must make the partition better than it is without."""
        if self.best is self._pruned:
            return False
        doubtful = self.best.steps_behind([*self.best.fallbacks, *self.best.islands()]).intersection(self.chosen_steps)
        doubtful |= {step for step in self.chosen_steps if RULES[step.rule].trigger == Trigger.NEW_SYMBOL}
        groups: dict[Hashable, set[RuleAt]] = {}  # a loop makes many steps of one line, and each trial is a lowering
        for step, node in self.best.draft.steps.items():
            if step in doubtful:
                groups.setdefault((step.rule, nodes.source(node) or step), set()).add(step)

        def serves(kept: list[set[RuleAt]]) -> bool:
            trial = self._without(doubtful.difference(*kept))
            is_no_worse = trial.result <= self.best.result
            if is_no_worse:
                self.best = trial
            return is_no_worse

        if len(fewest(groups.values(), serves)) < len(groups):
            return True
        self._pruned = self.best
        return False
