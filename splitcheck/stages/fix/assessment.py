"""What an unpatched Torch-TensorRT makes of one draft."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from torch.fx import Node

from splitcheck.core.jobs import Options
from splitcheck.core.policies import STOCK
from splitcheck.graph import nodes
from splitcheck.graph.archive.load import Model
from splitcheck.report import Reason
from splitcheck.stages.diagnose.explain import Explainer
from splitcheck.stages.fix.editor import Draft, Step
from splitcheck.stages.verify.verdicts import Verifier
from splitcheck.toolchain.networks.converting import failing_nodes
from splitcheck.toolchain.partitioning.partition import Partitioner, Scenario

EVERY_BLOCK = Scenario(STOCK, {"min_block_size": 1})
"""So that padding a small block with more operators does not count as a gain."""


class Trial:
    """All that it gives is about the nodes of the draft, and not about their lowered forms."""

    def __init__(self, draft: Draft, partitioner: Partitioner) -> None:
        self.draft, self.partitioner = draft, partitioner
        self._nodes = list(nodes.walk(draft.program.graph_module))
        self._plan = partitioner.plan(EVERY_BLOCK)
        self.differing: dict[Node, str] = {}
        """Filled by `verify`."""
        self._is_verified = False

    @property
    def cost(self) -> tuple[int, ...]:
        counts = self._plan.counts
        failures = len(self.failing) + bool(self._plan.compile_error)
        return failures, counts.torch_segments, len(self._plan.ops(engine=False)), counts.engines

    @cached_property
    def fallbacks(self) -> dict[Node, tuple[Reason, ...]]:
        """For a branch, the nodes inside that keep it in PyTorch."""
        refused = [node for node in self._plan.ops(engine=False) if node not in self._plan.supported]
        with self.partitioner.checks(EVERY_BLOCK) as checks:
            explainer = Explainer(checks, STOCK)
            return {self.own(node): reasons for each in refused for node, reasons in explainer.culprits(each)}

    @cached_property
    def failing(self) -> dict[Node, str]:
        return self.failing_in(EVERY_BLOCK)

    def failing_in(self, scenario: Scenario) -> dict[Node, str]:
        """The nodes that do not convert, with the converter's complaint."""
        return {self.own(node): why for node, why in failing_nodes(self.partitioner, scenario).items()}

    def verify(self, model: Model, options: Options) -> None:
        if not self._is_verified and not self._plan.compile_error:
            verifier = Verifier(replace(model, program=self.draft.program), self.partitioner, options)
            self.differing = {self.own(node): how.message for node, how in verifier.differing(EVERY_BLOCK).items()}
        self._is_verified = True

    def steps_behind(self, made: Iterable[Node]) -> set[Step]:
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
            near += [each for each in (*node.users, *node.all_input_nodes) if each not in near]
        return self._nodes[-1]
