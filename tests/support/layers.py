"""Running the TensorRT layers that the real converters emit."""

import pytest

from splitcheck.core.policies import NAMED
from splitcheck.toolchain.call.compile_call import CompileCall
from splitcheck.toolchain.call.ranges import Ranges
from splitcheck.toolchain.networks.network import Network
from splitcheck.toolchain.partitioning.lower import lower
from splitcheck.toolchain.partitioning.partition import Partitioner, Scenario

trt = pytest.importorskip("tensorrt_rtx")


def network(program, policy="stock", **settings):
    """That of the one engine that the program must become."""
    partitioner = Partitioner(lower(CompileCall(program, Ranges(program, {}), {"min_block_size": 1, **settings})))
    scenario = Scenario(NAMED[policy])
    assert partitioner.plan(scenario).counts.cuts == 0
    with partitioner.engines(scenario) as (engine,):
        return Network(engine)


def layers_of(found):
    return [layer for each in found.converted.values() for layer in each.layers]


def run_engine(program, policy, *inputs, **settings):
    found = network(program, policy, **settings)
    *_, end = found.converted.values()
    made = {wire for layer in layers_of(found) for wire in layer.outputs if wire.dtype == "UINT8"}
    assert made <= set(end.result), "TensorRT has uint8 only at an engine's edges"
    return [each.numpy() for each in found.simulate(*inputs)]
