"""The baseline file: a summary of each model's partition, with the toolchain and settings that gave it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from splitcheck.core import files
from splitcheck.core.versioned_json import json_text, read_versioned
from splitcheck.errors import UsageError
from splitcheck.gate.findings import Finding
from splitcheck.gate.inputs import input_regressions
from splitcheck.gate.regressions import growth, regressions
from splitcheck.gate.waivers import Waiver
from splitcheck.report import Input, ModelReport, Result, Violation
from splitcheck.report.compare import Summary, summarise, with_known_causes

VERSION = 1


class Record(Summary):
    toolchain: str
    settings: dict[str, Any]
    inputs: tuple[Input, ...] | None = None
    """None where a baseline does not record them."""


class Records(BaseModel):
    baseline_version: int
    models: dict[str, dict[str, Record]]
    """By path from the baseline file, then by policy. Where the user named a toolchain, that follows an @."""


class Baseline:
    def __init__(self, path: Path, may_be_new: bool) -> None:
        if not path.exists() and not may_be_new:
            raise UsageError(f"The baseline {path} does not exist. Add --update-baseline to write it.")
        self.path = path
        self._stored = self._read()
        self._recorded: dict[tuple[str, str], Record] = {}

    def record(self, model: ModelReport, covered: Collection[str]) -> None:
        for result in model.results:
            if result.policy in covered:
                self._recorded[self._key(model), _entries(model, result)[0]] = record_of(model, result)

    def save(self) -> None:
        """Adds the new records to the file as it is now, since another shard may have written to it meanwhile."""
        with files.locked(self.path):
            stored = self._read()
            for (model, policy), record in self._recorded.items():
                stored.models.setdefault(model, {})[policy] = record
            files.write_text(self.path, json_text(stored.model_dump(exclude_defaults=True), sort_keys=True))

    def compare(
        self, model: ModelReport, covered: Collection[str], waivers: Sequence[Waiver], command: str
    ) -> tuple[list[Violation], list[str]]:
        """What got worse, and notes on what else changed. `command` records the present state."""
        violations: list[Violation] = []
        notes: list[str] = []
        for result in (other for other in model.results if other.policy in covered):
            if (then := self._entry(model, result)) is None:
                message = f"{self.path} has no entry for this; record one with: {command}"
                violations.append(Violation("baseline", message, result.policy))
                continue
            now = record_of(model, result)
            worse = [*regressions(then, result, waivers, "the baseline"), *lost_inputs(then, now, "the baseline")]
            violations += [Violation("baseline", message, result.policy, source) for message, source in worse]
            notes += [*circumstances(then, now, "the baseline"), *growth(then, result)]
            if now.inner_ops and then.inner_ops is None:
                notes.append(
                    "What runs inside branches and wrappers is unchecked: the baseline does not record it. "
                    f"Record it with: {command}"
                )
            if then.inputs is None:
                notes.append(
                    f"The inputs are unchecked: the baseline does not record them. Record them with: {command}"
                )
            if not worse and now.size < then.size:
                notes.append(
                    f"{result.policy} is better than the baseline: it had {then}, and has {now}. "
                    f"Record that with: {command}"
                )
        return violations, list(dict.fromkeys(notes))

    def marked(self, model: ModelReport, covered: Collection[str]) -> ModelReport:
        """The report, with each cause marked as new or known."""

        def mark(result: Result) -> Result:
            then = self._entry(model, result) if result.policy in covered else None
            if then:
                return with_known_causes(then, result)
            return result

        return replace(model, results=tuple(map(mark, model.results)))

    def _entry(self, model: ModelReport, result: Result) -> Record | None:
        stored = self._stored.models.get(self._key(model), {})
        return next(filter(None, map(stored.get, _entries(model, result))), None)

    def _key(self, model: ModelReport) -> str:
        return files.relative(model.path, self.path.parent)

    def _read(self) -> Records:
        if self.path.exists():
            return read_versioned(self.path, Records, "baseline_version", VERSION, UsageError)
        return Records(baseline_version=VERSION, models={})


def _entries(model: ModelReport, result: Result) -> list[str]:
    """The name that the result is recorded under, and another that serves where that one is missing."""
    assert model.toolchain
    names = [result.policy, f"{result.policy}@{model.toolchain.name}"]
    if model.toolchain.named:
        return names[::-1]
    return names


def record_of(model: ModelReport, result: Result) -> Record:
    assert model.toolchain
    toolchain = f"torch {model.toolchain.torch}, Torch-TensorRT {model.toolchain.name}"
    return Record(**dict(summarise(result)), toolchain=toolchain, settings=model.settings, inputs=model.inputs)


def lost_inputs(then: Record, now: Record, side: str) -> list[Finding]:
    if then.inputs is None or now.inputs is None:
        return []
    return list(map(Finding, input_regressions(then.inputs, now.inputs, side)))


def circumstances(then: Record, now: Record, side: str) -> Iterator[str]:
    if then.toolchain != now.toolchain:
        yield f"The toolchain changed since {side}: it was {then.toolchain}, and is {now.toolchain}."
    if json_text(then.settings, sort_keys=True) != json_text(now.settings, sort_keys=True):
        yield f"The settings changed since {side}: they were {then.settings}, and are {now.settings}."
