"""A generated model's compiled form against its own module. Nothing here uses `stages/verify`, which it is to check."""

import functools

import torch
from torch.utils._pytree import tree_leaves

from splitcheck.core.policies import STOCK
from splitcheck.toolchain.call.compile_call import CompileCall
from splitcheck.toolchain.call.ranges import Ranges
from splitcheck.toolchain.engine import Engine
from splitcheck.toolchain.install.settings import check_settings
from splitcheck.toolchain.install.upstream import location
from splitcheck.toolchain.networks.network import Network
from splitcheck.toolchain.partitioning.lower import lower
from splitcheck.toolchain.partitioning.partition import Partitioner, Scenario
from splitcheck.toolchain.quiet import quiet

_LIMITS = {None: 0.001, "float16": 0.01}
"""The manual's, by the precision that is asked for."""
_LEAST_MASK = 1e4


class Compiled:
    """Torch-TensorRT's own module, in which each engine evaluates its layers."""

    def __init__(self, generated, precision=None):
        self._generated = generated
        self._limit = _LIMITS[precision]
        program = generated.program
        settings = check_settings({"min_block_size": 1}, precision, location())
        with quiet():
            self._lowered = lower(CompileCall(program, Ranges(program, {}), settings))
            with Partitioner(self._lowered).compiled(Scenario(STOCK)) as self._module:
                engines = [module for module in self._module.modules() if isinstance(module, Engine)]
                networks = list(map(Network, engines))
        for engine, network in zip(engines, networks, strict=True):
            engine.forward = functools.partial(_run, network)
        self.converts = not any(network.failed for network in networks)

    def calls(self, inputs):
        """For one call after another: the outputs, and then the buffers that it has written."""
        written = self._lowered.written_back
        buffers = {name: value.clone() for name, value in self._lowered.buffers.items()}
        while True:
            with torch.no_grad():
                results = tree_leaves(self._module(*(value.clone() for value in inputs), *buffers.values()))
            buffers |= dict(zip(written, results[len(results) - len(written) :], strict=True))
            yield results

    def is_wrong(self, inputs, count):
        """Whether one of so many calls raises, or has an output or a buffer past the limit."""
        module = self._generated.module()
        calls = self.calls(inputs)
        for _ in range(count):
            expected = [*module(*inputs), *map(module.get_buffer, self._lowered.written_back)]
            try:
                actual = next(calls)
            except Exception:
                return True
            if any(_is_past(self._limit, *pair) for pair in zip(expected, actual, strict=True)):
                return True
        return False


def _run(network, *inputs):
    with quiet():
        outputs = network.simulate(*inputs)
    return outputs[0] if len(outputs) == 1 else outputs


def _is_past(limit, expected, actual):
    """The values that a mask has left are held to it apart from the mask's."""
    if expected.shape != actual.shape:
        return True
    if not expected.is_floating_point():
        return not torch.equal(expected, actual)
    actual = actual.to(expected.dtype)
    is_finite = expected.isfinite()
    if not actual[is_finite].isfinite().all() or not torch.equal(expected[~is_finite], actual[~is_finite]):
        return True
    is_mask = expected.abs() >= _LEAST_MASK
    parts = ((expected[part].double(), actual[part].double()) for part in (~is_mask, is_mask & is_finite))
    return any((wanted - got).norm() > limit * wanted.norm() for wanted, got in parts)
