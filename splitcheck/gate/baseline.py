"""The baseline file: what each model's partition was, in terms that survive renamed nodes and moved lines."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from splitcheck import files
from splitcheck.errors import UsageError
from splitcheck.gate.judge import first_cause
from splitcheck.gate.limits import Limits
from splitcheck.report import Fallback, ModelReport, Result, Source, Toolchain, Violation
from splitcheck.stored import json_text, read_stored
from splitcheck.wording import count

VERSION = 1


class Partition(BaseModel):
    toolchain: str
    settings: dict[str, Any]
    engines: int
    torch_segments: int
    causes: list[str]
    torch_ops: dict[str, int]
    inner_causes: list[str] | None = None
    inner_ops: dict[str, int] | None = None
    """The same two, for what runs inside branches and wrappers. None in an entry from before they were recorded."""


class Stored(BaseModel):
    baseline_version: int
    models: dict[str, dict[str, Partition]]
    """By path from the baseline file, then by policy."""


class Baseline:
    def __init__(self, path: Path, may_be_new: bool) -> None:
        if not path.exists() and not may_be_new:
            raise UsageError(f"The baseline {path} does not exist. Add --update-baseline to write it.")
        self.path = path
        self._stored = self._read()
        self._recorded: dict[tuple[str, str], Partition] = {}

    def record(self, model: ModelReport, covered: Collection[str], toolchain: Toolchain) -> None:
        for result in model.results:
            if result.policy in covered:
                self._recorded[self.key(model.path), result.policy] = _partition(model, result, toolchain)

    def save(self) -> None:
        """Into the file as it is now: another shard may have written to it since it was read."""
        with files.locked(self.path):
            stored = self._read()
            for (model, policy), partition in self._recorded.items():
                stored.models.setdefault(model, {})[policy] = partition
            files.write_text(self.path, json_text(stored.model_dump(exclude_defaults=True), sort_keys=True))

    def compare(
        self, model: ModelReport, covered: Collection[str], toolchain: Toolchain, limits: Limits, command: str
    ) -> tuple[list[Violation], list[str]]:
        """What got worse, and notes on what else changed. `command` records the present state."""
        violations, notes = [], []
        for result in (each for each in model.results if each.policy in covered):
            then = self._stored.models.get(self.key(model.path), {}).get(result.policy)
            if then is None:
                violations.append(
                    Violation(
                        "baseline", f"{self.path} has no entry for this; record one with: {command}", result.policy
                    )
                )
                continue
            now = _partition(model, result, toolchain)
            worse = list(_regressions(then, now, result, limits))
            violations += worse
            if then.toolchain != now.toolchain:
                notes.append(
                    f"The toolchain changed since the baseline: it was {then.toolchain}, and is {now.toolchain}."
                )
            if then.inner_ops is None and now.inner_ops:
                notes.append(
                    "What runs inside branches and wrappers is unchecked: the baseline does not record it. "
                    f"Record it with: {command}"
                )
            if json_text(then.settings, sort_keys=True) != json_text(now.settings, sort_keys=True):
                notes.append(
                    f"The settings changed since the baseline: they were {then.settings}, and are {now.settings}."
                )
            if not worse and _size(now) < _size(then):
                notes.append(
                    f"{result.policy} is better than the baseline: it had {_summary(then)}, "
                    f"and has {_summary(now)}. Record that with: {command}"
                )
        return violations, list(dict.fromkeys(notes))

    def key(self, model_path: str) -> str:
        return files.relative(model_path, self.path.parent)

    def _read(self) -> Stored:
        if self.path.exists():
            return read_stored(self.path, Stored, "baseline_version", VERSION, UsageError)
        return Stored(baseline_version=VERSION, models={})


def _partition(model: ModelReport, result: Result, toolchain: Toolchain) -> Partition:
    inside = [inner for each in result.fallbacks for inner in each.inside]
    return Partition(
        toolchain=f"torch {toolchain.torch}, Torch-TensorRT {toolchain.torch_tensorrt}",
        settings=model.settings,
        engines=result.engines,
        torch_segments=result.torch_segments,
        causes=_causes(result.fallbacks),
        torch_ops=Counter(each.op for each in result.fallbacks),
        inner_causes=_causes(inside),
        inner_ops=Counter(each.op for each in inside),
    )


def _causes(fallbacks: Iterable[Fallback]) -> list[str]:
    return sorted({f"{reason.code} on {each.op}" for each in fallbacks for reason in each.causes})


def _regressions(then: Partition, now: Partition, result: Result, limits: Limits) -> Iterator[Violation]:
    cause, source = first_cause(result)
    for noun, before, after in (
        ("engine", then.engines, now.engines),
        ("PyTorch segment", then.torch_segments, now.torch_segments),
    ):
        if after > before and not (noun == "engine" and after == 1):
            yield Violation(
                "baseline", f"found {count(after, noun)}; the baseline has {before}{cause}", result.policy, source
            )
    outer = [(each, limits.unwaived(each)) for each in result.fallbacks]
    findings = list(_more_in_pytorch(outer, then.causes, then.torch_ops, now.torch_ops))
    if then.inner_ops is not None:
        inner = [pair for each in result.fallbacks for pair in limits.unwaived_inside(each)]
        findings += _more_in_pytorch(inner, then.inner_causes or [], then.inner_ops, now.inner_ops or {})
    yield from (Violation("baseline", message, result.policy, source) for message, source in findings)


def _more_in_pytorch(
    unwaived: list[tuple[Fallback, list[str]]], known_causes: list[str], before: dict[str, int], after: dict[str, int]
) -> Iterator[tuple[str, Source | None]]:
    """`unwaived` has each fallback with those of its reasons that count."""
    new_causes: dict[str, tuple[str, Source | None]] = {}
    new_ops = set()
    for fallback, codes in unwaived:
        for reason in fallback.causes:
            name = f"{reason.code} on {fallback.op}"
            if reason.code in codes and name not in known_causes:
                new_causes.setdefault(name, (f"found a new cause, {name}: {reason.message}", fallback.source))
                new_ops.add(fallback.op)
    yield from new_causes.values()
    grown = [
        each for each, codes in unwaived if codes and each.op not in new_ops and after[each.op] > before.get(each.op, 0)
    ]
    if grown:
        changes = dict.fromkeys(f"{each.op} {before.get(each.op, 0)} → {after[each.op]}" for each in grown)
        yield f"found more work in PyTorch than the baseline has: {', '.join(changes)}", grown[-1].source


def _size(partition: Partition) -> tuple[int, ...]:
    return partition.torch_segments, sum(partition.torch_ops.values()), partition.engines, len(partition.causes)


def _summary(partition: Partition) -> str:
    return f"{count(partition.engines, 'engine')} and {count(sum(partition.torch_ops.values()), 'operator')} in PyTorch"
