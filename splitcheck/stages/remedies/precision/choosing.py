"""Finding the fewest and cheapest exclusions with which the emulated model agrees."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.cost import Cost
from splitcheck.report import Status
from splitcheck.stages.diagnose.underflow import squares_before, underflows
from splitcheck.stages.remedies.precision.emulation import EmulatedModel
from splitcheck.stages.remedies.precision.exclusions import KEEP_IN_FLOAT32, Exclusion, Exclusions, as_settings
from splitcheck.stages.remedies.remedy import Remedy, setting
from splitcheck.stages.remedies.search import Trial
from splitcheck.stages.verify.compare import Comparison
from splitcheck.stages.verify.judging import judge_calls
from splitcheck.stages.verify.original import OriginalRun, run_original
from splitcheck.stages.verify.simulated import RunOptions
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.upstream import has

_ATTEMPTS = 5
_MARGIN = 0.7
"""The share of its limit that an emulated error may reach, since the real one is a little different."""
_BUDGET = 2e12
"""Operations, for all emulated runs of `fix`. They are held between the two numbers of runs below."""
_FEWEST_RUNS = 120
_MOST_RUNS = 600
_SHARE_FOR_A_WAY_OUT = 0.25
"""`verify` has its verdict by then, and should not keep a gate waiting."""


def proposals(trial: Trial, failed: Sequence[Trial]) -> Iterator[Remedy]:
    """Ever larger sets of steps. The caller adds each that fails to `failed`, and the next one learns from that."""
    if not has(Hook.AUTOCAST):
        return
    chooser = _Chooser(trial)
    proposed: list[set[Exclusion]] = []
    for _ in range(_ATTEMPTS):
        trial.search.progress("choosing the steps to keep in float32")
        chosen = chooser.choose()
        if chosen is None:
            break
        if not chosen or set(chosen) in proposed:
            if not chooser.learn_from(failed[-1] if failed else trial):
                break
            continue
        proposed.append(set(chosen))
        yield _remedy(trial, chosen)
        if not failed or not chooser.learn_from(failed[-1]):
            break
    exclusions = chooser.exclusions
    yield _remedy(trial, [*chooser.chosen, *exclusions.light_operators(exclusions.steps)])
    if not trial.uses_autocast:  # a float32 model can simply do without it
        yield _remedy(trial, exclusions.every_operator())


def _remedy(trial: Trial, exclusions: Collection[Exclusion]) -> Remedy:
    settings: dict[str, Any] = as_settings(exclusions)
    if not trial.uses_autocast:  # in a model that is half already, an exclusion widens
        half = nodes.dtype_name(trial.partitioner.lowered.half)
        settings = {"enable_autocast": True, "autocast_low_precision_type": half, **settings}
    return setting(KEEP_IN_FLOAT32, **settings)


class _Chooser:
    def __init__(self, trial: Trial) -> None:
        self.exclusions = Exclusions(trial.lowering.program, trial.settings)
        self.chosen: list[Exclusion] = []
        self._verifier = trial.lowering.verifier
        self._subject = self._verifier.subject
        self._originals: list[OriginalRun] = []
        self._margin = _MARGIN
        self._needed: set[Node] = set()
        """Steps that must be kept, whatever the emulation says."""
        operations = sum(map(Cost({}).operations, self.exclusions.steps))
        self._runs_left = min(max(_BUDGET / (operations or 1), _FEWEST_RUNS), _MOST_RUNS)
        if not trial.lowering.job.fix:
            self._runs_left *= _SHARE_FOR_A_WAY_OUT
        for underflow in underflows(self._subject.lowered):
            self._need([*squares_before(underflow.floor), *underflow.steps])
        self._add_case(trial)

    def choose(self) -> list[Exclusion] | None:
        """Adds to those chosen before, and then takes heavy ones apart. None where the budget does not reach."""
        candidates = [exclusion for exclusion in self.exclusions.by_preference() if exclusion not in self.chosen]
        added = _fewest(candidates, self.chosen, self._serves)
        if self._runs_left <= 0:
            return None
        chosen = self.chosen + added
        heavy = list(filter(self.exclusions.is_heavy, added))
        while heavy and self._runs_left > 0:
            whole = heavy.pop()
            parts = self.exclusions.parts(whole)
            others = [exclusion for exclusion in chosen if exclusion is not whole]
            needed = _fewest(parts, others, self._serves)
            if len(needed) < len(parts):
                chosen = others + needed
                heavy += filter(self.exclusions.is_heavy, needed)
        self.chosen = chosen
        return chosen

    def learn_from(self, failed: Trial) -> bool:
        """Takes in why a real trial failed where the emulation passed. Returns whether there was a verdict to read."""
        if failed.compile_error:
            return False
        if self._add_case(failed):
            return True
        losses = failed.verdict.losses
        blamed = [node for loss in losses for node in (loss.node, loss.shown_by) if node]
        blamed += [reader for loss in losses if loss.is_overflow for reader in loss.node.users]
        self._need(self._subject.standing_for(blamed))
        self._margin /= 2
        return True

    def _add_case(self, trial: Trial) -> bool:
        case = trial.verdict.failing_case
        if case is None or case.name in (original.case.name for original in self._originals):
            return False
        self._originals.append(run_original(self._subject, case))
        return True

    def _need(self, steps: Collection[Node]) -> None:
        self._needed |= set(steps).intersection(self.exclusions.steps)

    def _serves(self, exclusions: Sequence[Exclusion]) -> bool:
        kept = frozenset[Node]().union(*(exclusion.steps for exclusion in exclusions))
        if not self._needed <= kept or self._runs_left <= 0:
            return False
        model = EmulatedModel(self._subject, [node for node in self.exclusions.steps if node not in kept])
        for original in reversed(self._originals):
            self._runs_left -= 1
            for judgement in judge_calls(model, self._verifier.outputs, original, RunOptions()):
                if judgement.status == Status.FAILED or not judgement.comparisons:
                    return False
                if not all(map(self._is_well_within_its_limit, judgement.comparisons)):
                    return False
        return True

    def _is_well_within_its_limit(self, comparison: Comparison) -> bool:
        output = comparison.output
        if output.error_without_ties is None:
            error = output.relative_error
        else:
            error = output.error_without_ties
        return comparison.is_negligible or (error or 0) <= self._margin * comparison.watched.limit


def _fewest(
    candidates: list[Exclusion], given: list[Exclusion], serves: Callable[[Sequence[Exclusion]], bool]
) -> list[Exclusion]:
    """Junker's QuickXplain: candidates that serve beside `given`, with none to spare and the earliest preferred."""

    def needed(among: list[Exclusion], beside: list[Exclusion], has_grown: bool) -> list[Exclusion]:
        if has_grown and serves(beside):
            return []
        if len(among) <= 1:
            return among
        middle = len(among) // 2
        of_later = needed(among[middle:], beside + among[:middle], True)
        of_earlier = needed(among[:middle], beside + of_later, bool(of_later))
        return of_earlier + of_later

    if not candidates:
        return []
    return needed(candidates, given, True)
