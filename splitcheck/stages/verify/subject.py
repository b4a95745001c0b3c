"""What is verified."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from splitcheck.core.jobs import Job
from splitcheck.graph.archive.load import Model
from splitcheck.toolchain.partitioning.lower import Lowered


@dataclass(frozen=True)
class Subject:
    """A lowered program, and the original that it must agree with."""

    model: Model
    """The original, as the user gave it."""
    program: ExportedProgram
    """What was lowered: the original's program, or a rewritten one."""
    origins: Mapping[Node, Node]
    """For each node of a rewritten program, the original's node that it stands for."""
    lowered: Lowered
    job: Job

    @cached_property
    def half_steps(self) -> dict[Node, torch.dtype]:
        """The original's operators that the compiled model computes in half precision."""
        return {self.origins.get(node, node): half for node, half in self.lowered.half_steps.items()}

    def original_of(self, lowered: Node) -> Node | None:
        node = self.lowered.original_of(lowered)
        if node is None:
            return None
        return self.origins.get(node, node)

    def is_result(self, lowered: Node) -> bool:
        """Whether a lowered node gives its original's result, and not a step on the way to that."""
        original = self.original_of(lowered)
        return original is not None and any(self.original_of(user) is not original for user in lowered.users)
