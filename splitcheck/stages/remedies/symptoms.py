"""What is wrong with a trial, in the terms in which the table of settings asks."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from torch.fx import Node

from splitcheck.core.jobs import Route
from splitcheck.graph import nodes
from splitcheck.stages.remedies.search import Trial
from splitcheck.stages.verify.gpu_cautions import GpuCaution


@dataclass(frozen=True)
class Symptoms:
    trial: Trial
    in_pytorch: Sequence[Node] = ()
    failing: Collection[Node] = ()
    """These do not convert."""
    differing: Collection[Node] = ()
    """Each of these is lowered or converted wrongly."""
    cautions: Sequence[GpuCaution] = ()
    route: Route | None = None
    """One by which the model does not ship."""

    @property
    def refused(self) -> list[Node]:
        """In PyTorch for a reason of their own."""
        return [node for node in self.in_pytorch if node not in self.trial.plan.supported]

    @property
    def refused_at_any_depth(self) -> list[Node]:
        return [inner for node in self.refused for inner in (node, *nodes.inside(node))]


def of_cuts(trial: Trial) -> Symptoms:
    return Symptoms(trial, in_pytorch=trial.plan.ops(engine=False))


def of_first_failure(trial: Trial) -> Symptoms:
    if trial.refusal or loses_digits(trial):
        return Symptoms(trial)
    if trial.compile_error:
        return Symptoms(trial, failing=trial.conversion.failed)
    return Symptoms(trial, differing=trial.verdict.differing)


def loses_digits(trial: Trial) -> bool:
    """Whether each operator is right, and half precision spoils the outputs. PyTorch would lose the same digits."""
    if trial.compile_error or not trial.partitioner.lowered.half:
        return False
    return trial.verdict.report.stage == "outputs"
