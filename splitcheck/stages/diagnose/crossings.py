"""The tensors that cross between the parts of a plan, and which fallbacks make them cross."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.walks import reachable
from splitcheck.toolchain.partitioning.partition import Plan


class Cut(NamedTuple):
    """What a `Fallback` records of its cut: the number, the bytes that cross, and whether it is first or last."""

    cut: int
    crossing_bytes: int | None
    at_edge: bool


def received(plan: Plan) -> list[list[Node]]:
    """What each part gets from the others."""
    home = {node: index for index, part in enumerate(plan.parts) for node in part.ops}
    return [
        [node for node in part.reads if home.get(nodes.producer(node), index) != index]
        for index, part in enumerate(plan.parts)
    ]


def crossing_bytes(plan: Plan) -> int | None:
    return _bytes(node for values in received(plan) for node in values)


def cuts(plan: Plan) -> dict[Node, Cut]:
    """The cut that each operator in PyTorch belongs to. A tensor counts for one cut, so they add up to the whole."""
    crossing = received(plan)
    found = dict[Node, Cut]()
    sent = defaultdict[Node, list[Node]](list)
    for node in itertools.chain(*crossing):
        sent[nodes.producer(node)].append(node)
    passing = _passing(plan, sent, crossing)
    groups = [(index, group) for index, part in enumerate(plan.parts) if not part.engine for group in _joined(part.ops)]
    counted = set[Node]()
    for number, (index, group) in enumerate(groups, 1):
        inward = {source for node in group for source in node.all_input_nodes}.intersection(crossing[index])
        own = inward.union(passing[index], *(sent[node] for node in group)) - counted
        counted |= own
        found |= dict.fromkeys(group, Cut(number, _bytes(own), index in (0, len(plan.parts) - 1)))
    return found


def _passing(plan: Plan, sent: dict[Node, list[Node]], crossing: list[list[Node]]) -> dict[int, list[Node]]:
    """What goes from engine to engine, such as a skip connection. It is put down to the first part that it passes."""
    read_in_pytorch = {node for at, values in enumerate(crossing) if not plan.parts[at].engine for node in values}
    passing = defaultdict[int, list[Node]](list)
    for index, part in enumerate(plan.parts):
        if part.engine:
            passing[index + 1] = [value for node in part.ops for value in sent[node] if value not in read_in_pytorch]
    return passing


def _joined(ops: tuple[Node, ...]) -> list[list[Node]]:
    """The groups of operators that feed one another."""
    neighbours: dict[Node, list[Node]] = {node: [] for node in ops}
    for node in ops:
        for feeder in filter(neighbours.__contains__, map(nodes.producer, node.all_input_nodes)):
            neighbours[node].append(feeder)
            neighbours[feeder].append(node)
    groups = []
    seen = set[Node]()
    for start in ops:
        if start not in seen:
            group = reachable([start], neighbours.__getitem__)
            groups.append(group)
            seen.update(group)
    return groups


def _bytes(crossing: Iterable[Node]) -> int | None:
    sizes = [tensor.bytes for tensor in nodes.tensors(*set(crossing))]
    if None in sizes:
        return None
    return sum(filter(None, sizes))
