"""What an unpatched Torch-TensorRT makes of one draft."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from torch.fx import Node

from splitcheck.core.policies import STOCK
from splitcheck.graph import nodes
from splitcheck.graph.operator_kinds import is_product
from splitcheck.graph.walks import reachable
from splitcheck.report import Reason, Step
from splitcheck.stages.diagnose.explain import Explainer
from splitcheck.stages.fix.editor import Draft, RuleAt
from splitcheck.stages.remedies.remedy import NO_AUTOCAST, SMALL_ENGINES, Effort, Remedy, Rewritten
from splitcheck.stages.remedies.score import Result, Stage, result
from splitcheck.stages.remedies.search import Search
from splitcheck.stages.verify.deciding.findings import Findings


class Assessment:
    """The partition, conversion and values of one draft, in terms of its own nodes and not their lowered forms."""

    def __init__(self, search: Search, draft: Draft, device: str | None = None) -> None:
        self.draft = draft
        origins = {node: place.original for node, place in draft.places.items()}
        added = {node: [step.rule for step in place.made_by] for node, place in draft.places.items() if place.made_by}
        rewritten = Rewritten(draft.program, origins, added)
        self.remedy = Remedy(Step("rewrite the file", "", ""), Effort.FIX, rewritten=rewritten, device=device)
        self.as_set = search.apply([self.remedy, NO_AUTOCAST] if search.original.uses_autocast else [self.remedy])
        """The draft under the user's own settings. `fix` does without autocast."""
        # With every block kept, padding a small block with more operators does not count as a gain.
        self._trial = search.apply([*self.as_set.remedies, SMALL_ENGINES])
        self._plan = self._trial.plan
        self._verified = Findings()

    @property
    def result(self) -> Result:
        return result(self._trial, Stage.CONVERSION)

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
        if conversion.other_failures:
            failed[self.draft.program.graph.output_node()] = "the partitioned model does not convert"
        return {**self._trial.partitioner.lowered.narrowed, **failed}

    @property
    def differing(self) -> dict[Node, str]:
        """Empty until `verify` has run."""
        return {self.own(node): mismatch.message for node, mismatch in self._verified.differing.items()}

    def verify(self) -> None:
        if not self._plan.compile_error:
            self._verified = self._trial.verdict.operators

    def checks_of(self, step: RuleAt) -> dict[str, str | None]:
        """Whether a step's nodes were converted and simulated: None for each check that ran, and else why not."""
        conversion = self._trial.conversion
        obstacle = conversion.why_not or (self._plan.compile_error and "compile() raises before it converts")
        return {
            check: obstacle or next((why for node, why in found.unchecked.items() if self._concerns(node, step)), None)
            for check, found in (("conversion", conversion), ("engine values", self._verified))
        }

    def _concerns(self, unchecked: Node, step: RuleAt) -> bool:
        return step in self.steps_behind(nodes.with_inside(self.own(unchecked)))

    def steps_behind(self, made: Iterable[Node]) -> set[RuleAt]:
        return {step for node in made for step in self.draft.places[node].made_by}

    def makers_of_symbols(self) -> Iterator[Node]:
        """The nodes that may give a refused or failing one a dynamic size.

        An engine can take a size for dynamic that the graph knows, so each dynamic step before a failure is a suspect.
        """
        before_refusals = reachable(self._plan.refused, _dynamic_sources)
        read = _dynamic_sizes(source for node in self._plan.refused for source in node.all_input_nodes)
        suspects = [
            node for node in before_refusals if _dynamic_sizes([node]) & read - _dynamic_sizes(node.all_input_nodes)
        ]
        suspects += reachable(self._trial.conversion.failed, _dynamic_sources)
        return map(self.own, filter(nodes.dynamic_sizes, suspects))

    def islands(self) -> Iterator[Node]:
        """The nodes of each engine that has only rewritten ones, beside PyTorch. It may add more cuts than it saves."""
        if not self._plan.counts.torch_segments:
            return
        for part in self._plan.parts:
            if part.engine and all(self.draft.places[self.own(node)].made_by for node in part.ops):
                yield from map(self.own, part.ops)

    def own(self, lowered: Node) -> Node:
        """A node that a pass has added has no origin. It then counts as part of the nearest that has one."""
        if lowered in self.draft.places:
            return lowered
        near = reachable([lowered], lambda node: (*node.users, *node.all_input_nodes))
        originals = (self._trial.partitioner.lowered.original_of(node) for node in near if node.op == "call_function")
        return next(filter(None, originals), self.draft.program.graph.output_node())


def _dynamic_sizes(holders: Iterable[Node]) -> set[Any]:
    return {size.node.expr for node in holders for size in nodes.dynamic_sizes(node).values()}


def _dynamic_sources(reader: Node) -> list[Node]:
    """A product's sizes are its weight's, so the search for a needless symbol ends there."""
    return [source for source in reader.all_input_nodes if nodes.dynamic_sizes(source) and not is_product(source)]
