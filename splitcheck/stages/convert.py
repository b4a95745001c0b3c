"""Running the converters on each engine of a partition."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from torch.fx import Node

from splitcheck.core.attempts import EngineId, Progress, no_progress
from splitcheck.errors import brief
from splitcheck.graph import nodes
from splitcheck.report import Complaint, Conversion
from splitcheck.toolchain.blame import require_upstreams
from splitcheck.toolchain.networks.network import Network, bindings_name, why_no_networks
from splitcheck.toolchain.partitioning.partition import Partitioner, Scenario


@dataclass
class ConversionFindings:
    """A node either converts, fails or is unchecked. Where `why_not` is set, every node is unchecked."""

    failed: dict[Node, str] = field(default_factory=dict)
    unchecked: dict[Node, str] = field(default_factory=dict)
    other_failures: list[Complaint] = field(default_factory=list)
    """Failures that are no one node's."""
    why_not: str | None = None

    @property
    def failures(self) -> tuple[Complaint, ...]:
        return (*self.other_failures, *(_complaint(node, why) for node, why in self.failed.items()))

    def report(self) -> Conversion:
        if self.why_not:
            return Conversion(None, why_not=self.why_not)
        unchecked = tuple(_complaint(node, why) for node, why in self.unchecked.items() if nodes.is_operator(node))
        return Conversion(bindings_name(), self.failures, unchecked)

    @property
    def compile_error(self) -> str | None:
        if not self.failures:
            return None
        first, *others = self.failures
        error = f"{first.op} does not convert: {first.message}"
        if len(others) > 1:
            return f"{error}; nor do {len(others)} more"
        if others:
            return f"{error}; nor does {others[0].op}"
        return error


def convert(
    partitioner: Partitioner, scenario: Scenario, crashed: Mapping[EngineId, str] = {}, progress: Progress = no_progress
) -> ConversionFindings:
    """Converts each engine of a partition. Those in `crashed` have ended an earlier worker, and are not tried."""
    found = ConversionFindings(why_not=why_no_networks())
    clean = set[Hashable]()
    if found.why_not:
        return found
    try:
        with partitioner.engines(scenario) as engines:
            for number, engine in enumerate(engines, 1):
                name = EngineId(scenario.policy.name, number)
                if name in crashed:
                    found.other_failures.append(Complaint("", f"engine {number}", crashed[name]))
                elif (fingerprint := engine.fingerprint()) not in clean:
                    progress(f"converting engine {number} of {len(engines)} under {scenario.policy.name}", name)
                    network = Network(engine)
                    found.failed |= network.failed
                    found.unchecked |= network.unchecked
                    if not network.failed and not network.unchecked:
                        clean.add(fingerprint)
    except Exception as error:  # compile() fails here too, on its way to the converters
        require_upstreams(error)
        found.other_failures.append(Complaint("", "the partitioned model", brief(error).rstrip(".")))
    return found


def _complaint(node: Node, message: str) -> Complaint:
    """An input or an output is named by the operator next to it."""
    if nodes.is_operator(node):
        named = node
    else:
        named = next(iter(node.all_input_nodes or node.users), node)
    return nodes.complaint(named, message)
