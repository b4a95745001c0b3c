"""What an unpatched Torch-TensorRT makes of one draft."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from torch.fx import Node

from splitcheck.core.policies import STOCK
from splitcheck.graph import nodes
from splitcheck.report import Reason, Step
from splitcheck.stages.diagnose.explain import Explainer
from splitcheck.stages.fix.editor import Draft, RuleAt
from splitcheck.stages.remedies.remedy import SMALL_ENGINES, Effort, Remedy, Rewritten
from splitcheck.stages.remedies.search import Search
from splitcheck.stages.verify.findings import Findings


class Assessment:
    """The partition, conversion and values of one draft, in terms of its own nodes and not their lowered forms."""

    def __init__(self, search: Search, draft: Draft) -> None:
        self.draft = draft
        originals = list(nodes.walk(search.model.program.graph_module))
        origins = {node: originals[int(place[0])] for node, place in draft.places.items()}
        self.remedy = Remedy(Step("rewrite the file", "", ""), Effort.FIX, rewritten=Rewritten(draft.program, origins))
        self.as_set = search.apply([self.remedy])
        """The draft under the user's own settings."""
        # With every block kept, padding a small block with more operators does not count as a gain.
        self._trial = search.apply([self.remedy, SMALL_ENGINES])
        self._plan = self._trial.plan
        self._nodes = list(nodes.walk(draft.program.graph_module))
        self._verified: Findings | None = None

    @property
    def cost(self) -> tuple[int, ...]:
        counts = self._plan.counts
        failures = len(self.failing) + bool(self._plan.compile_error)
        return failures, counts.torch_segments, len(self._plan.ops(engine=False)), counts.engines

    @cached_property
    def fallbacks(self) -> dict[Node, tuple[Reason, ...]]:
        """The nodes that fall back, with their reasons. A branch is replaced by the nodes inside that cause it."""
        with self._trial.partitioner.checks(self._trial.scenario) as checks:
            explainer = Explainer(checks, STOCK)
            return {self.own(node): why for outer in self._plan.refused for node, why in explainer.culprits(outer)}

    @cached_property
    def failing(self) -> dict[Node, str]:
        """The nodes that do not convert, or whose lowering narrows a dimension, each with the complaint."""
        conversion = self._trial.conversion
        failed = {self.own(node): f"it does not convert: {why}" for node, why in conversion.failed.items()}
        whole = {self._nodes[-1]: "the partitioned model does not convert"} if conversion.other_failures else {}
        return {**self._trial.partitioner.lowered.narrowed, **failed, **whole}

    @property
    def differing(self) -> dict[Node, str]:
        """Empty until `verify` has run."""
        found = self._verified.differing if self._verified else {}
        return {self.own(node): mismatch.message for node, mismatch in found.items()}

    def verify(self) -> None:
        if self._verified is None and not self._plan.compile_error:
            self._verified = self._trial.verdict.operators

    def checks_of(self, step: RuleAt) -> dict[str, str | None]:
        """Whether a step's nodes were converted and simulated: None for each check that ran, and else why not."""
        conversion, verified = self._trial.conversion, self._verified or Findings()
        obstacle = conversion.why_not or (self._plan.compile_error and "compile() raises before it converts")
        return {
            check: obstacle or next((why for node, why in unchecked.items() if self._concerns(node, step)), None)
            for check, unchecked in (("conversion", conversion.unchecked), ("engine values", verified.unchecked))
        }

    def _concerns(self, unchecked: Node, step: RuleAt) -> bool:
        return step in self.steps_behind(nodes.with_inside(self.own(unchecked)))

    def steps_behind(self, made: Iterable[Node]) -> set[RuleAt]:
        return {step for node in made for step in self.draft.made_by.get(node, ())}

    def islands(self) -> Iterator[Node]:
        """The nodes of each engine that has only rewritten ones, beside PyTorch. It may add more cuts than it saves."""
        for part in self._plan.parts if self._plan.counts.torch_segments else ():
            if part.engine and all(self.own(node) in self.draft.made_by for node in part.ops):
                yield from map(self.own, part.ops)

    def own(self, lowered: Node) -> Node:
        """A node that a pass has added has no origin. It then counts as part of the nearest that has one."""
        if lowered in self.draft.places:
            return lowered
        near = [lowered]
        for node in near:
            if (position := nodes.origin(node)) is not None and node.op == "call_function":
                return self._nodes[position]
            near += [other for other in (*node.users, *node.all_input_nodes) if other not in near]
        return self._nodes[-1]
