"""Applying remedies to a model, and asking each stage what it makes of the result."""

import json
import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from splitcheck.core.attempts import Progress
from splitcheck.core.jobs import Job
from splitcheck.core.policies import STOCK, Policy
from splitcheck.errors import CompileRaises, SplitcheckError, UsageError
from splitcheck.graph.archive.load import Model
from splitcheck.stages.convert import ConversionFindings, convert
from splitcheck.stages.remedies.remedy import SMALL_ENGINES, Remedy, Rewritten, with_remedies
from splitcheck.stages.verify.cases import Case
from splitcheck.stages.verify.saving import OutputFolder
from splitcheck.stages.verify.subject import Subject
from splitcheck.stages.verify.tally import Verdict
from splitcheck.stages.verify.verdicts import Depth, Verifier
from splitcheck.toolchain.call.compile_call import CompileCall
from splitcheck.toolchain.call.ranges import Ranges
from splitcheck.toolchain.install.locate import describe
from splitcheck.toolchain.partitioning.lower import lower
from splitcheck.toolchain.partitioning.partition import Partitioner, Plan, Scenario

Remedies = tuple[Remedy, ...]
_AFTER_LOWERING = ("min_block_size", "use_fast_partitioner", "convert_antialiased_resize")
"""A change to one of these settings needs no new lowering."""
_ROUNDS = 8
"""Curing one fault can bring another to light."""


class Lowering:
    """One program under one set of settings. It is lowered once, for every trial that shares it."""

    def __init__(self, model: Model, rewritten: Rewritten, job: Job, ranges: Ranges) -> None:
        self.model = model
        """The original."""
        self.program = rewritten.program
        self.job = job
        self._origins = rewritten.origins
        self.call = CompileCall(rewritten.program, ranges, job.settings, job.device)
        self.verdicts: dict[Hashable, Verdict] = {}
        self._conversions: dict[Hashable, ConversionFindings] = {}

    def engines_key(self, scenario: Scenario) -> Hashable:
        """Equal for two scenarios that compile to the same model."""
        plan = self.partitioner.plan(scenario)
        return scenario.policy, scenario.settings.get("convert_antialiased_resize"), plan.parts, plan.compile_error

    def conversion(self, scenario: Scenario) -> ConversionFindings:
        key = self.engines_key(scenario)
        if key not in self._conversions:
            self._conversions[key] = convert(self.partitioner, scenario)
        return self._conversions[key]

    @cached_property
    def partitioner(self) -> Partitioner:
        return Partitioner(lower(self.call))

    @cached_property
    def verifier(self) -> Verifier:
        subject = Subject(self.model, self.program, self._origins, self.partitioner.lowered)
        return Verifier(subject, self.partitioner, self.job, self.call.ranges)


class Trial:
    """The model with some remedies applied. Each stage runs when it is first asked."""

    def __init__(self, search: "Search", remedies: Remedies, lowering: Lowering, scenario: Scenario) -> None:
        self.search = search
        self.remedies = remedies
        self.lowering = lowering
        self.scenario = scenario

    @property
    def partitioner(self) -> Partitioner:
        return self.lowering.partitioner

    @property
    def settings(self) -> dict[str, Any]:
        return {**self.lowering.job.settings, **self.scenario.settings}

    @property
    def call(self) -> CompileCall:
        return replace(self.lowering.call, settings=self.settings)

    @property
    def uses_autocast(self) -> bool:
        return bool(self.settings.get("enable_autocast"))

    @cached_property
    def plan(self) -> Plan:
        return self.partitioner.plan(self.scenario)

    @cached_property
    def refusal(self) -> SplitcheckError | None:
        """Why there is no partition. Ask this before any other stage."""
        try:
            _ = self.plan
        except (CompileRaises, UsageError) as error:
            return error
        return None

    @cached_property
    def conversion(self) -> ConversionFindings:
        has_engines = self.plan.counts.engines and not self.plan.compile_error
        if not has_engines:
            return ConversionFindings()
        return self.lowering.conversion(self.scenario)

    @property
    def compile_error(self) -> str | None:
        if self.refusal:
            return str(self.refusal)
        return self.plan.compile_error or self.conversion.compile_error

    @property
    def cuts(self) -> float:
        """A model with no engine counts as having more than any other."""
        if self.refusal or not self.plan.counts.engines:
            return math.inf
        return self.plan.counts.cuts

    @cached_property
    def bare_engine(self) -> "Trial":
        """The function that makes a bare engine does not partition, so it converts the smallest blocks too."""
        return self.search.apply((*self.remedies, SMALL_ENGINES), self.scenario.policy)

    @cached_property
    def verdict(self) -> Verdict:
        """It stops at the first case that fails. Trials with the same engines share it."""
        quiet = self.search.with_quiet_input
        key = self.lowering.engines_key(self.scenario), quiet
        if key not in self.lowering.verdicts:
            depth = Depth(stops_at_a_failure=True, first=self.search.hardest_case, with_quiet_input=quiet)
            self.lowering.verdicts[key] = self.verified(depth)
        return self.lowering.verdicts[key]

    def verified(self, depth: Depth) -> Verdict:
        """The worst verdict among the forms in which the model ships."""
        routes = set(self.lowering.job.ship_as)
        if routes == {"engine"}:
            shipped = [self.bare_engine]
        elif "engine" in routes and self.bare_engine.plan.parts != self.plan.parts:
            shipped = [self, self.bare_engine]
        else:
            shipped = [self]
        verdicts = [trial.lowering.verifier.verify(trial.scenario, trial.compile_error, depth) for trial in shipped]
        worst = max(verdicts, key=lambda verdict: verdict.report.check.status)
        self.search.hardest_case = worst.failing_case or self.search.hardest_case
        return worst

    def verified_in_full(self, progress: Progress) -> Verdict:
        """On every case, and with the outputs saved if the user has asked for that."""
        job = self.lowering.job
        folder = None
        if job.save_outputs:
            release = [describe(job.toolchain).name] if job.toolchain.named else []
            folder = OutputFolder(
                Path(job.save_outputs), job.path.removesuffix(".pt2"), *release, self.scenario.policy.name
            )
        self.verdict = self.verified(
            Depth(with_quiet_input=self.search.with_quiet_input, folder=folder, progress=progress)
        )
        return self.verdict


class Trouble(NamedTuple):
    stage: int
    """How far the model gets. A later stage is better."""
    culprits: frozenset[Hashable]

    def is_eased_by(self, other: "Trouble") -> bool:
        return other.stage > self.stage or (other.stage == self.stage and not self.culprits <= other.culprits)


class Search:
    def __init__(self, model: Model, job: Job, ranges: Ranges, progress: Progress, device: str | None) -> None:
        self.model = model
        self.job = job
        self.ranges = ranges
        self.progress = progress
        self._device = device
        self.with_quiet_input = False
        self.tried: list[Remedy] = []
        self.hardest_case: Case | None = None
        """The last that a trial failed."""
        self._lowerings: WeakValueDictionary[Hashable, Lowering] = WeakValueDictionary()
        self.original = self.apply(())
        """The model as it was given, under `stock`."""

    def apply(self, remedies: Iterable[Remedy], policy: Policy = STOCK) -> Trial:
        remedies = tuple(remedies)
        rewrites = (remedy.rewritten for remedy in reversed(remedies) if remedy.rewritten)
        rewritten = next(rewrites, Rewritten(self.model.program, {}))
        policy = next((remedy.policy for remedy in reversed(remedies) if remedy.policy), policy)
        device = next((remedy.device for remedy in remedies if remedy.device), self._device)
        settings = with_remedies(self.job.settings, remedies)
        changed = with_remedies({}, remedies)
        late = {name: settings.pop(name) for name in _AFTER_LOWERING if name in changed}
        job = self.job.model_copy(update={"settings": self.job.settings | settings, "device": device})
        key = id(rewritten.program), device, json.dumps(job.settings, sort_keys=True)
        lowering = self._lowerings.setdefault(key, Lowering(self.model, rewritten, job, self.ranges))
        assumed = frozenset[Any]().union(*(remedy.assumed for remedy in remedies))
        return Trial(self, remedies, lowering, Scenario(policy, late, assumed))

    def added(self, trial: Trial, remedy: Remedy) -> Trial | None:
        """The trial with one more setting. None if that changes nothing, or overrules what the user has set."""
        settings = with_remedies(trial.settings, [remedy])
        own = {name: value for name, value in self.job.settings.items() if not isinstance(value, list)}
        if any(settings[name] != own[name] for name in remedy.settings if name in own):
            return None
        if settings == trial.settings and remedy.device in (None, trial.lowering.job.device):
            return None
        self.tried.append(remedy)
        self.progress(f"trying to {remedy.step.action}")
        return self.apply((*trial.remedies, remedy), trial.scenario.policy)

    def pursue(
        self, trial: Trial, trouble: Callable[[Trial], Trouble | None], propose: Callable[[Trial], Iterable[Remedy]]
    ) -> Trial:
        """Adds remedies one by one, each of which eases the trouble, until there is none or nothing helps.

        In each round it takes the first that adds no cut, or else the one that adds the fewest.
        """
        for _ in range(_ROUNDS):
            before = trouble(trial)
            if before is None:
                break
            helpful = []
            for remedy in propose(trial):
                changed = self.added(trial, remedy)
                if changed is None:
                    continue
                after = trouble(changed)
                if after is None or before.is_eased_by(after):
                    helpful.append(changed)
                    if changed.cuts <= trial.cuts:
                        break
            if not helpful:
                break
            trial = min(helpful, key=lambda candidate: candidate.cuts)
        return trial


def fewest(remedies: Remedies, serves: Callable[[Remedies], bool]) -> Remedies:
    """Drops each remedy that the rest serve without, the last first."""
    for remedy in reversed(remedies):
        rest = tuple(other for other in remedies if other is not remedy)
        if rest and serves(rest):
            remedies = rest
    return remedies
