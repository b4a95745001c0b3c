"""The baseline file: what each model's partition was, in terms that survive renamed nodes and moved lines."""

import json
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from splitcheck import files
from splitcheck.errors import UsageError
from splitcheck.gate.judge import first_cause
from splitcheck.gate.limits import Limits
from splitcheck.report import ModelReport, Result, Toolchain, Violation
from splitcheck.stored import read_stored
from splitcheck.wording import count

VERSION = 1


class Partition(BaseModel):
    toolchain: str
    settings: dict[str, Any]
    engines: int
    torch_segments: int
    causes: list[str]
    torch_ops: dict[str, int]


class Stored(BaseModel):
    baseline_version: int
    models: dict[str, dict[str, Partition]]
    """By path from the baseline file, then by policy."""


class Baseline:
    def __init__(self, path: Path, may_be_new: bool) -> None:
        self.path = path
        if path.exists():
            self._stored = read_stored(path, Stored, "baseline_version", VERSION, UsageError)
        elif may_be_new:
            self._stored = Stored(baseline_version=VERSION, models={})
        else:
            raise UsageError(f"The baseline {path} does not exist. Add --update-baseline to write it.")

    def record(self, model: ModelReport, covered: Collection[str], toolchain: Toolchain) -> None:
        for result in model.results:
            if result.policy in covered:
                self._stored.models.setdefault(self._key(model), {})[result.policy] = _partition(
                    model, result, toolchain
                )

    def save(self) -> None:
        files.write_text(self.path, json.dumps(self._stored.model_dump(), indent=1, sort_keys=True) + "\n")

    def compare(
        self, model: ModelReport, covered: Collection[str], toolchain: Toolchain, limits: Limits, command: str
    ) -> tuple[list[Violation], list[str]]:
        """What got worse, and notes on what else changed. `command` records the present state."""
        violations, notes = [], []
        for result in (each for each in model.results if each.policy in covered):
            then = self._stored.models.get(self._key(model), {}).get(result.policy)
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
            if then.settings != now.settings:
                notes.append(
                    f"The settings changed since the baseline: they were {then.settings}, and are {now.settings}."
                )
            if not worse and _size(now) < _size(then):
                notes.append(
                    f"{result.policy} is better than the baseline: it had {_summary(then)}, "
                    f"and has {_summary(now)}. Record that with: {command}"
                )
        return violations, list(dict.fromkeys(notes))

    def _key(self, model: ModelReport) -> str:
        return files.relative(model.path, self.path.parent)


def _partition(model: ModelReport, result: Result, toolchain: Toolchain) -> Partition:
    return Partition(
        toolchain=f"torch {toolchain.torch}, Torch-TensorRT {toolchain.torch_tensorrt}",
        settings=model.settings,
        engines=result.engines,
        torch_segments=result.torch_segments,
        causes=sorted({f"{reason.code} on {each.op}" for each in result.fallbacks for reason in each.causes}),
        torch_ops=Counter(each.op for each in result.fallbacks),
    )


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
    found: dict[str, Violation] = {}
    new_ops = set()
    unwaived = [each for each in result.fallbacks if limits.unwaived(each)]
    for fallback in unwaived:
        for reason in fallback.causes:
            if (
                reason.code in limits.unwaived(fallback)
                and (name := f"{reason.code} on {fallback.op}") not in then.causes
            ):
                found.setdefault(
                    name,
                    Violation(
                        "baseline", f"found a new cause, {name}: {reason.message}", result.policy, fallback.source
                    ),
                )
                new_ops.add(fallback.op)
    yield from found.values()
    moved = [
        each for each in unwaived if each.op not in new_ops and now.torch_ops[each.op] > then.torch_ops.get(each.op, 0)
    ]
    if moved:
        changes = dict.fromkeys(
            f"{each.op} {then.torch_ops.get(each.op, 0)} → {now.torch_ops[each.op]}" for each in moved
        )
        yield Violation(
            "baseline",
            f"found more work in PyTorch than the baseline has: {', '.join(changes)}",
            result.policy,
            moved[-1].source,
        )


def _size(partition: Partition) -> tuple[int, ...]:
    return partition.torch_segments, sum(partition.torch_ops.values()), partition.engines, len(partition.causes)


def _summary(partition: Partition) -> str:
    return f"{count(partition.engines, 'engine')} and {count(sum(partition.torch_ops.values()), 'operator')} in PyTorch"
