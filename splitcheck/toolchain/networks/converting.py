"""Which nodes of a partition do not convert."""

from torch.fx import Node

from splitcheck.errors import SplitcheckError
from splitcheck.toolchain.networks.network import Network, why_no_networks
from splitcheck.toolchain.partitioning.partition import Partitioner, Scenario
from splitcheck.toolchain.partitioning.ranges import optimum_left_out


def failing_nodes(partitioner: Partitioner, scenario: Scenario) -> dict[Node, str]:
    """With the converter's complaint. Empty where conversion cannot be checked."""
    if why_no_networks() or not partitioner.plan(scenario).counts.engines:
        return {}
    try:
        with optimum_left_out(), partitioner.engines(scenario) as engines:
            return {node: why for engine in engines for node, why in Network(engine).failed.items()}
    except SplitcheckError:
        raise
    except Exception:  # compile() fails on its way to the converters
        return {partitioner.lowered.module.graph.output_node(): "the partitioned model does not convert"}
