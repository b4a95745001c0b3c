"""Choosing the rewrites: try a rule at each node that is in trouble, ask Torch-TensorRT again, and keep what helps."""

from collections.abc import Collection, Hashable, Iterable

from torch.fx import Node
from torch.fx.node import map_arg

from splitcheck.core.reasons import MEANT
from splitcheck.errors import CompileRaises, brief, raise_if_out_of_resources
from splitcheck.graph import nodes
from splitcheck.stages.fix.assessment import Assessment
from splitcheck.stages.fix.editor import Draft, Editor, RuleAt
from splitcheck.stages.fix.forms import Traced
from splitcheck.stages.fix.hard_inputs import check_on_hard_inputs
from splitcheck.stages.fix.rule import Declined, Edit, Form, Rule, Trigger
from splitcheck.stages.fix.rules import RULES
from splitcheck.stages.remedies.search import Search

_DEEPEST = 6
_LARGEST_IN_AN_AUDIT = 2**26
"""Bytes. An audit reads no weights, so it makes up no inputs of their size. `fix` does."""
_NO_GAIN = "rewriting it does not improve the partition"


class Rewriter:
    def __init__(self, search: Search, allow: Collection[str], finishing: Collection[str] = ()) -> None:
        """The `finishing` rules are applied to every draft, wherever they fit."""
        self._search = search
        self._allow = set(allow)
        self._finishing = list(finishing)
        self.tried: dict[RuleAt, str] = {}
        """With why the step is left out, if it is."""
        self._not_allowed: set[str] = set()
        self._took_hard_inputs: dict[Hashable, bool] = {}
        self._keys: dict[RuleAt, Hashable] = {}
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
        if self.best.cost > self.base.cost or is_newly_failing:
            self.drop(self.chosen_steps, "the model would not convert with it" if is_newly_failing else _NO_GAIN)

    def allow_all(self) -> bool:
        """Whether a rule was left out for want of `--allow`. The next run then tries it, and what was tried in vain."""
        is_wanted = not self._not_allowed <= self._allow
        self._allow |= self._not_allowed
        self.tried = {step: why for step, why in self.tried.items() if step in self.best.draft.steps}
        return is_wanted

    def serve_the_unmoved_file_too(self) -> None:
        """It may be compiled as it is. So what falls back only on the CPU is rewritten, if that does no harm."""
        moved = self.best
        try:
            unmoved = Assessment(self._search, moved.draft, device="cpu")
        except CompileRaises:
            return
        refused = [node for node in unmoved.fallbacks if node not in moved.fallbacks]
        if proposed := self._first_offers(refused, Trigger.TROUBLE):
            self._add(proposed)
        if self.best.cost > moved.cost:
            self.best = moved

    def finish_with(self, rules: Collection[str]) -> None:
        self._finishing = list(rules)
        self.base = self._assess([])
        self.best = self._without([])

    def drop(self, steps: Collection[RuleAt], why: str) -> None:
        self.tried |= dict.fromkeys(steps, why)
        if any(step.rule in self._finishing for step in steps):
            self.base = self._assess([])
        self.best = self._without(steps)

    @property
    def chosen_steps(self) -> list[RuleAt]:
        """Those of the best draft that are there to cure a node."""
        return [step for step in self.best.draft.steps if step.rule not in self._finishing]

    def draft(self, steps: Iterable[RuleAt], finishing: Iterable[str] = ()) -> Draft:
        """The original with these steps applied. One is skipped where an earlier one has taken its node away."""
        editor = Editor(self._search.model.program)
        for step in steps:
            self._apply(step, editor)
        for rule in finishing:
            for step in [RuleAt(place, rule) for place in editor.places()]:
                if step not in self.tried:
                    self._apply(step, editor)
        return editor.finish()

    def _apply(self, step: RuleAt, editor: Editor) -> None:
        node = editor.node_at(step.place)
        if node is None:
            return
        try:
            if edit := self._edit(RULES[step.rule], node):
                editor.begin(step)
                edit(editor, node)
        except Declined:
            editor.cancel(step)

    def _assess(self, steps: list[RuleAt]) -> Assessment:
        draft = self.draft(steps, self._finishing) if steps or self._finishing else None
        if draft is None or not draft.steps:  # the original has been lowered already
            draft = Draft.of(self._search.model.program)
        return Assessment(self._search, draft)

    def _trial(self, steps: list[RuleAt]) -> Assessment:
        return self._assess(steps) if steps else self.base

    def _without(self, steps: Collection[RuleAt]) -> Assessment:
        return self._trial([step for step in self.chosen_steps if step not in steps])

    def _proposals(self) -> list[RuleAt]:
        best = self.best
        wrong = {node.target for node in best.differing_as_set}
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
        rules = [rule for rule in RULES.values() if rule.trigger == trigger]
        proposed: list[RuleAt] = []
        for node in dict.fromkeys(in_trouble):
            if not nodes.is_operator(node) or len(draft.made_by.get(node, ())) >= _DEEPEST:
                continue
            for step in (RuleAt(draft.places[node], rule.name) for rule in rules):
                if step not in self.tried and self._is_offered(step, node):
                    proposed.append(step)
                    break
        return proposed

    def _is_offered(self, step: RuleAt, node: Node) -> bool:
        try:
            if self._edit(RULES[step.rule], node):
                self.tried[step] = _NO_GAIN
                self._keys[step] = _call_key(RULES[step.rule], node)
                return True
        except Declined as why:
            self.tried[step] = str(why)
        except Exception as error:
            raise_if_out_of_resources(error)
            self.tried[step] = f"the rule {step.rule} fails on it ({brief(error)})"
        return False

    def _edit(self, rule: Rule, node: Node) -> Edit | None:
        offer = rule.offer(node)
        if offer and rule.needs_allow and rule.name not in self._allow:
            self._not_allowed.add(rule.name)
            raise Declined(f"add --allow {rule.name} to rewrite it. Its numerical cost: {rule.cost}")
        if not isinstance(offer, Form):
            return offer
        traced = Traced(node, offer)
        tensors = nodes.tensors(node, *node.all_input_nodes)
        is_fixing = self._search.job.fix
        key = _call_key(rule, node)
        is_affordable = is_fixing or all((tensor.bytes or 0) <= _LARGEST_IN_AN_AUDIT for tensor in tensors)
        if rule.expected and is_affordable and key not in self._took_hard_inputs:
            most_elements = 2**24 if is_fixing else 2**16
            self._took_hard_inputs[key] = check_on_hard_inputs(node, traced, rule, most_elements)
        return traced.splice

    def checks_of(self, step: RuleAt) -> dict[str, str | None]:
        """For an applied step: None for each check that it passed, and for any other the reason that it did not run."""
        took = self._took_hard_inputs.get(self._keys.get(step))
        if took is None:
            why = "the rule has no one result to compare"
        else:
            why = "the operator refuses made-up inputs"
        return {"hard inputs": None if took else why, "the whole model": None, **self.best.checks_of(step)}

    def _add(self, steps: list[RuleAt]) -> None:
        """Adds the steps. If Torch-TensorRT fails on them, adds them by halves until the one at fault stands alone."""
        try:
            self.best = self._trial([*self.chosen_steps, *steps])
        except Exception as error:
            raise_if_out_of_resources(error)
            if len(steps) == 1:
                self.tried[steps[0]] = f"its rewrite fails ({brief(error)})"
            else:
                self._add(steps[: len(steps) // 2])
                self._add(steps[len(steps) // 2 :])

    def _drop_broken(self) -> bool:
        for made, why in ((self.best.failing, "does not convert"), (self.best.differing, "computes something else")):
            if steps := self.best.steps_behind(made).intersection(self.chosen_steps):
                self.drop(steps, f"its rewrite {why} in TensorRT")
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
        candidates = list(groups.values())
        if len(candidates) > 1:
            candidates.insert(0, doubtful)
        for steps in candidates:
            trial = self._without(steps)
            if trial.cost <= self.best.cost:
                self.best = trial
                return True
        self._pruned = self.best
        return False


def _call_key(rule: Rule, node: Node) -> Hashable:
    """Equal for two nodes that the rule rewrites in the same way."""
    return rule, node.target, repr(map_arg((node.args, node.kwargs), nodes.value))
