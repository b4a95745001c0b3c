"""Judging a runner on one case: run it, compare its outputs, and seek an excuse only for one that is past its limit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import torch

from splitcheck.graph.execution.cpu_kernels import Call, CannotRun
from splitcheck.graph.execution.on_host import NO_STATE
from splitcheck.report import Status
from splitcheck.stages.verify.deciding.compare import LIMITS, Comparison
from splitcheck.stages.verify.deciding.excuses import Evidence, excuse
from splitcheck.stages.verify.deciding.verdict import CaseResult
from splitcheck.stages.verify.outputs import Watched
from splitcheck.stages.verify.runners.choices import is_choice
from splitcheck.stages.verify.runners.original import OriginalRun
from splitcheck.stages.verify.runners.run import Run, Runner
from splitcheck.stages.verify.runners.second_run import SecondRun, with_original_choices


@dataclass(frozen=True)
class Judgement:
    """A result, with what it takes to explain it."""

    result: CaseResult
    call: OriginalRun | None = None
    """None where the original does not run."""
    run: Run | None = None
    faults: Mapping[Watched, tuple[Comparison, Evidence]] = field(default_factory=dict)
    second: SecondRun | None = None


def judge(runner: Runner, first: OriginalRun) -> Iterator[Judgement]:
    """One for each call, up to the first that fails. A model with state goes on from its own."""
    calls = first.with_later_calls()
    state = NO_STATE
    second_runs: list[SecondRun] = []
    for index, call in enumerate(calls):
        run = Run(runner, call, state)
        compared = call.compared_with(run.outcome, run.overflowed)
        failing = [watched for watched, comparison in compared.items() if comparison.fault]
        if not second_runs and any(is_choice(node) for watched in failing for node in watched.upstream):
            second_runs = list(with_original_choices(runner, calls))
        second = second_runs[index] if second_runs else None
        evidence = _evidence(call, failing, second)
        compared |= {watched: excuse(compared[watched], evidence[watched]) for watched in failing}
        name = f"{call.case.name}, call {index + 1}" if index else call.case.name
        result = CaseResult(name, list(compared.values()), engine=run.operators)
        faults = {watched: (compared[watched], evidence[watched]) for watched in failing if compared[watched].fault}
        yield Judgement(result, call, run, faults, second)
        if run.outcome is None or result.status == Status.FAILED:
            return
        state = run.outcome.buffers


def _evidence(call: OriginalRun, failing: list[Watched], second: SecondRun | None) -> dict[Watched, Evidence]:
    """A file's own noise says nothing about how far it is from another model."""
    without_ties = call.compared_with(second.run.outcome, second.run.overflowed) if second and failing else {}
    flips = second.flips if second else {}
    of_the_file = call.compared_with(call.outcome) if failing else {}
    sound = [watched for watched in failing if watched not in of_the_file or not of_the_file[watched].fault]
    in_float32 = [watched for watched in sound if watched.limits.default == LIMITS[None]]
    in_float64 = _in_float64(call) if in_float32 else {}
    return {
        watched: Evidence(
            [found for node, found in flips.items() if node in watched.upstream],
            without_ties.get(watched),
            in_float64.get(watched) if watched in in_float32 else None,
        )
        for watched in failing
    }


def _in_float64(call: OriginalRun) -> dict[Watched, Comparison]:
    try:
        return call.compared_with(call.again(Call.run, torch.float64), expected=call.outcome)
    except CannotRun:  # some operators take no float64, and nothing is then excused
        return {}
