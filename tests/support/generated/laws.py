"""What must hold for every generated model. Each law asserts, and reaches splitcheck only as a user does."""

import itertools
import os
import random
from contextlib import nullcontext
from dataclasses import dataclass, replace
from unittest import mock

import torch

import splitcheck
from tests.support.generated import faults
from tests.support.generated.compiled import Compiled
from tests.support.generated.models import generate
from tests.support.running import started

CALLS = 4
"""In a row, as the manual promises for a model with state."""
PLACES = ("branch", "call", "size", "sample")
"""The rarest first."""
_FROM_BEST_TO_WORST = ["agrees", "unchecked", "differs"]
_TRIES = 12


@dataclass(frozen=True)
class Planted:
    place: str
    fault: faults.Fault


class Specimen:
    """A model, with three samples of it in a folder. They all take the first branch of a `cond`."""

    def __init__(self, seed, folder, precision=None):
        self.model = generate(seed)
        self.compiled = Compiled(self.model, precision)
        self.precision = precision
        self.folder = folder
        self.samples = {
            "first": self.model.inputs(2),
            "second": self.model.inputs(4, **self.model.allowed_sizes(4)),
            "third": self.model.inputs(6, **self.model.allowed_sizes(6)),
        }
        for name, sample in self.samples.items():
            torch.save(sample, self.path(name))

    def path(self, sample):
        return self.folder / f"{sample}.pt"

    def verified(self, samples=("first", "second"), planted=None):
        with planted.fault.planted() if planted else nullcontext():
            inputs = list(map(self.path, samples))
            return splitcheck.verify(
                self.model.program, "stock", min_block_size=1, precision=self.precision, inputs=inputs
            )

    def faults(self, most):
        """At as many places, as far as the model has them."""
        return list(itertools.islice(filter(None, map(self.fault_at, PLACES)), most))

    def fault_at(self, place):
        """One that does harm there, and leaves the first call on the first sample alone. None if there is none."""
        if not self.compiled.converts:
            return None
        choices = random.Random(f"{self.model.seed} {place}")
        inputs, count, when = self._where(place, choices)
        calls = self.compiled.calls(inputs)
        for _ in range(count - 1):
            next(calls)
        there = faults.evaluations(lambda: next(calls))
        ordinary = faults.evaluations(lambda: next(self.compiled.calls(self.samples["first"])))
        if self.compiled.is_wrong(inputs, count):  # with no fault planted, which half precision can be
            return None
        candidates = [faults.Fault(evaluation, when, choices.choice(faults.HARMS)) for evaluation in there]
        hidden = [fault for fault in candidates if not any(map(fault.strikes, ordinary))]
        for fault in choices.sample(hidden, min(len(hidden), _TRIES)):
            with fault.planted():
                if self.compiled.is_wrong(inputs, count):
                    return Planted(place, fault)
        return None

    def _where(self, place, choices):
        """The inputs, the call and the condition of a fault at a place that the manual says is run."""
        if place == "branch":
            return self.model.inputs(1), 1, faults.always
        if place == "sample":
            return self.samples["second"], 1, faults.on_those_values
        if place == "call":
            return self.samples["first"], choices.randint(2, CALLS), faults.on_those_values
        is_top = choices.choice([True, False])  # engines are built from 1 on, even where the least size is 2
        sizes = self.model.sizes | {name: most if is_top else 1 for name, (_, most) in self.model.ranges.items()}
        return tuple(_stretched(value, **sizes) for value in self.samples["first"]), 1, faults.at_that_size


def in_float16(seed, folder):
    """None unless it agrees in float16 as it is, so that only a planted fault can make it differ."""
    try:
        specimen = Specimen(seed, folder, "float16")
    except splitcheck.SplitcheckError:  # autocast cannot lower it
        return None
    return None if specimen.verified().exit_code else specimen


def _stretched(value, batch, length):
    return value[torch.arange(batch) % value.shape[0]][:, torch.arange(length) % value.shape[1]]


def _verification(report):
    return report.models[0].results[0].verification


def a_sound_model_agrees(specimen):
    """Torch-TensorRT fails to convert a few, which write through a view at a dynamic size."""
    report = specimen.verified()
    wanted = ("agrees", 0) if specimen.compiled.converts else ("unchecked", 1)
    assert (_verification(report).verdict, report.exit_code) == wanted, str(report)


def a_planted_fault_is_no_pass(specimen, planted):
    """It may be unchecked: where the simulation raises, or a wrong size contradicts TensorRT's own inference."""
    with mock.patch("splitcheck.stages.pipeline.suggestions", return_value=()):  # half of the time
        report = specimen.verified(planted=planted)
    found = _verification(report).verdict, report.exit_code
    assert found in (("differs", 1), ("unchecked", 3)), f"{planted.fault}\n{report}"


def samples_are_a_set_that_only_adds_evidence(specimen, planted):
    """Their order changes nothing but that of the cases, and one more never improves the verdict."""
    orders = [("first",), ("first", "second"), ("first", "second", "third"), ("third", "second", "first")]
    found = [_verification(specimen.verified(order, planted)) for order in orders]
    ranks = [_FROM_BEST_TO_WORST.index(each.verdict) for each in found]
    assert ranks == sorted(ranks), ranks
    forwards, backwards = (replace(each, cases=set(each.cases)) for each in found[-2:])
    assert forwards == backwards, f"{forwards}\n{backwards}"


def only_the_question_decides_the_exit_code(specimen, planted):
    """Advice, the format, the cache and --jobs leave it as it is, and a file is no worse than its own report."""
    folder = specimen.folder
    model, twin, report = (folder / name for name in ("model.pt2", "twin.pt2", "report.json"))
    for path in (model, twin):
        torch.export.save(specimen.model.program, path)
    choices = random.Random(specimen.model.seed)
    gate = choices.choice([("--require-verify",), ("--max-relative-error", 0.5), ("--max-relative-error", 1e-9)])
    question = (*gate, "--policy", "stock", "--min-block-size", 1, "--inputs", folder / "[fs]*.pt")
    other_format = f"--format={choices.choice(['terminal', 'markdown', 'junit', 'github', 'html'])}={folder / 'text'}"
    with mock.patch.dict(os.environ, SPLITCHECK_NO_CACHE="0"), planted.fault.planted() if planted else nullcontext():
        with mock.patch("splitcheck.runner.cache.cache_folder", lambda: folder):
            codes = [_exit_code(model, *question, "--output", report), _exit_code(model, *question, other_format)]
        assert len(list(folder.glob("results/[!.]*"))) == 1, "the second run was to come from the cache"
        codes.append(_exit_code(model, twin, *question, other_format, "--no-cache", "--advice", "none", "--jobs", 2))
        assert len(set(codes)) == 1 and codes[0] != 2, codes
        assert _exit_code("diff", report, model, "--no-cache", other_format) == 0


def _exit_code(*arguments):
    with started(*arguments) as process:
        pass
    return process.exitcode
