"""Planting a fault in one simulated TensorRT layer. It depends on what the layer is given, as a real one would."""

from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import torch

from splitcheck.toolchain.networks.simulation.evaluate import Evaluator
from splitcheck.toolchain.networks.simulation.layer import EngineFails


def slightly_off(value):
    return value * 1.004 if value.is_floating_point() else one_value_off(value)


def somewhat_off(value):
    return value * 1.04 if value.is_floating_point() else one_value_off(value)


def one_value_off(value):
    if value.dtype == torch.bool:
        return _with_last(value, ~value)
    return _with_last(value, value + 1)


def one_nan(value):
    return _with_last(value, value * torch.nan) if value.is_floating_point() else one_value_off(value)


def engine_stops(_):
    raise EngineFails("a planted fault")


def simulation_raises(_):
    raise RuntimeError("a planted fault")


def _with_last(value, other):
    return torch.cat([value.flatten()[:-1], other.flatten()[-1:]]).reshape(value.shape)


HARMS = (slightly_off, somewhat_off, one_value_off, one_nan, torch.zeros_like, engine_stops, simulation_raises)


@dataclass(frozen=True, eq=False)
class Evaluation:
    layer: str
    """Its name, which is the same each time that a model is converted."""
    inputs: list[torch.Tensor]
    result: torch.Tensor


def always(planted, other):
    return True


def at_that_size(planted, other):
    return planted.result.shape == other.result.shape


def on_those_values(planted, other):
    """So in one sample, or in one call of a model with state."""
    return len(planted.inputs) == len(other.inputs) and all(map(_are_alike, planted.inputs, other.inputs))


def _are_alike(one, other):
    return one.shape == other.shape and torch.allclose(one.double(), other.double())


@dataclass(frozen=True, eq=False)
class Fault:
    at: Evaluation
    when: object
    harm: object

    def __str__(self):
        return f"{self.harm.__name__} {self.when.__name__} in {self.at.layer}"

    def strikes(self, evaluation):
        return evaluation.layer == self.at.layer and self.when(self.at, evaluation)

    def planted(self):
        """Within the block it holds in this process, and in the workers that are forked from it."""
        return _each_layer(lambda found: self.harm(found.result) if self.strikes(found) else found.result)


def evaluations(action):
    """Those of the layers that run while the action does."""
    found = []

    def record(evaluation):
        found.append(evaluation)
        return evaluation.result

    with _each_layer(record):
        action()
    return found


@contextmanager
def _each_layer(replace):
    run = Evaluator._run

    def replaced(self, layer, known):
        result = run(self, layer, known)
        if isinstance(result, tuple):
            return result
        return replace(Evaluation(layer.options.name, [known[wire] for wire in layer.inputs if wire in known], result))

    with mock.patch.object(Evaluator, "_run", replaced):
        yield
