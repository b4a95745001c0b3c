"""Applying remedies to a model, and asking each stage what it makes of the result."""

import json
import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from splitcheck.core.attempts import Progress
from splitcheck.core.jobs import Job
from splitcheck.core.policies import STOCK, Policy
from splitcheck.errors import CompileRaises, SplitcheckError, UsageError
from splitcheck.graph.archive.load import Model
from splitcheck.stages.convert import ConversionFindings, convert
from splitcheck.stages.remedies.remedy import SMALL_ENGINES, Remedy, Rewritten, Typing, with_remedies
from splitcheck.stages.verify.saving import OutputFolder
from splitcheck.stages.verify.subject import Subject
from splitcheck.stages.verify.verifier import Depth, Verdict, verify
from splitcheck.toolchain.call.compile_call import CompileCall
from splitcheck.toolchain.call.ranges import Ranges
from splitcheck.toolchain.partitioning.lower import lower
from splitcheck.toolchain.partitioning.partition import Partitioner, Plan, Scenario

T = TypeVar("T")
Remedies = tuple[Remedy, ...]
_AFTER_LOWERING = ("min_block_size", "use_fast_partitioner", "convert_antialiased_resize")
"""A change to one of these settings needs no new lowering."""


class Lowering:
    """One program under one set of settings. It is lowered once, for every trial that shares it."""

    def __init__(self, rewritten: Rewritten, job: Job, ranges: Ranges) -> None:
        self.program = rewritten.program
        self.job = job
        self.rewritten = rewritten
        self.call = CompileCall(rewritten.program, ranges, job.settings, job.device)
        self.findings: dict[Hashable, Any] = {}

    @cached_property
    def partitioner(self) -> Partitioner:
        return Partitioner(lower(self.call))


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
    def typing(self) -> Typing | None:
        return next((remedy.typing for remedy in reversed(self.remedies) if remedy.typing), None)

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
        return self._shared("conversion", lambda: convert(self.partitioner, self.scenario))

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
        """It stops at the first case that fails."""
        return self._shared("verdict", lambda: self.verified(Depth(stops_at_a_failure=True)))

    def _shared(self, stage: str, find: Callable[[], T]) -> T:
        """A stage runs once for all the trials that compile to the same model."""
        converters = self.scenario.policy, self.scenario.settings.get("convert_antialiased_resize")
        key = stage, converters, self.plan.parts, self.plan.compile_error
        if key not in self.lowering.findings:
            self.lowering.findings[key] = find()
        return cast(T, self.lowering.findings[key])

    def verified(self, depth: Depth) -> Verdict:
        """The worst verdict among the forms in which the model ships."""
        lowering = self.lowering
        routes = set(lowering.job.ship_as)
        shipped = [self.bare_engine if routes == {"engine"} else self]
        if "engine" in routes and self.bare_engine.plan.parts != shipped[0].plan.parts:
            shipped.append(self.bare_engine)
        origins = lowering.rewritten.origins
        subject = Subject(self.search.model, lowering.program, origins, self.partitioner.lowered, lowering.job)
        verdicts = [verify(subject, self.partitioner, form.scenario, form.compile_error, depth) for form in shipped]
        return max(verdicts, key=lambda verdict: verdict.report.check.status)

    def verified_in_full(self, progress: Progress) -> Verdict:
        """On every case, and with the outputs saved if the user has asked for that."""
        job = self.lowering.job
        folder = OutputFolder(job, self.scenario.policy.name) if job.save_outputs else None
        self.verdict = self.verified(Depth(folder=folder, progress=progress))
        return self.verdict


class Search:
    def __init__(self, model: Model, job: Job, ranges: Ranges, progress: Progress, device: str | None) -> None:
        self.model = model
        self.job = job
        self.ranges = ranges
        self.progress = progress
        self._device = device
        self.tried: list[Remedy] = []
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
        lowering = self._lowerings.setdefault(key, Lowering(rewritten, job, self.ranges))
        assumed = frozenset[Any]().union(*(remedy.assumed for remedy in remedies))
        return Trial(self, remedies, lowering, Scenario(policy, late, assumed))

    def added(self, trial: Trial, remedy: Remedy) -> Trial | None:
        """The trial with one more remedy. None if that changes nothing, or overrules what the user has set."""
        settings = with_remedies(trial.settings, [remedy])
        own = {name: value for name, value in self.job.settings.items() if not isinstance(value, list)}
        if any(settings[name] != own[name] for name in remedy.settings if name in own):
            return None
        is_the_same_program = remedy.rewritten in (None, trial.lowering.rewritten)
        if is_the_same_program and settings == trial.settings and remedy.device in (None, trial.lowering.job.device):
            return None
        self.tried.append(remedy)
        self.progress(f"trying to {remedy.step.action}")
        return self.apply((*trial.remedies, remedy), trial.scenario.policy)
