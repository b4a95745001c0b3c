"""Following a graph from some of its nodes."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from splitcheck.graph import nodes
from splitcheck.graph.aliasing import bases, changes_only_the_view, written_by

T = TypeVar("T", bound=Hashable)
Bases = Callable[[Node], list[Node]]


def reachable(starts: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> list[T]:
    """The starts and all that they lead to, the nearest first."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for current in found:
        for neighbour in neighbours(current):
            if neighbour not in seen:
                seen.add(neighbour)
                found.append(neighbour)
    return found


def memory_of(starts: Iterable[Node], around: Iterable[Node] = (), bases_of: Bases = bases) -> list[Node]:
    """The starts and all that may share their memory, inside branches and `no_grad` or `autocast` blocks too.

    A graph does not know what calls it. So for a start that is inside one, that caller must be among `around`.
    """
    twins = defaultdict[Node, list[Node]](list)
    entered = set[Node]()

    def enter(near: Iterable[Node]) -> None:
        for caller in filter(nodes.is_higher_order, near):
            if caller not in entered:
                entered.add(caller)
                for inner, outer in (*passed_by(caller), *_returned_by(caller)):
                    twins[inner].append(outer)
                    twins[outer].append(inner)

    def sharing(member: Node) -> Iterator[Node]:
        enter((*member.all_input_nodes, *member.users))
        views = (user for user in member.users if not nodes.is_higher_order(user) and member in bases_of(user))
        return itertools.filterfalse(nodes.is_higher_order, (*bases_of(member), *views, *twins[member]))

    enter(around)
    return reachable(starts, sharing)


def writes_to(node: Node, around: Iterable[Node] = ()) -> list[Node]:
    """The operators that may change its memory in place, before or after it. `around` is as for `memory_of`."""
    return [user for member in memory_of([node], around) for user in member.users if member in _changed_by(user)]


def _changed_by(node: Node) -> list[Node]:
    return [] if nodes.is_higher_order(node) or changes_only_the_view(node) else written_by(node)


def upstream_of(node: Node) -> set[Node]:
    """The node and all that its value depends on, through branches and through writes to its memory."""

    def sources(reader: Node) -> list[Node]:
        return [*reader.all_input_nodes, *nodes.inside(reader), *writes_to(reader)]

    return set(reachable([node], sources))


def passed_by(caller: Node) -> Iterator[tuple[Node, Node]]:
    """Each input of the caller's branches, with what it is given. Operands come last among the arguments."""
    if nodes.is_higher_order(caller):
        operands = tree_leaves(caller.args)[::-1]
        for branch in nodes.branches(caller):
            pairs = zip(branch.graph.find_nodes(op="placeholder")[::-1], operands, strict=False)
            yield from ((inner, outer) for inner, outer in pairs if isinstance(outer, Node))


def _returned_by(caller: Node) -> Iterator[tuple[Node, Node]]:
    """Each result of a `no_grad` or `autocast` block, with the node that reads it outside."""
    if caller.target in nodes.REGIONS:
        returned: Any = nodes.branches(caller)[0].graph.output_node().args[0]
        pairs = ((returned[part.args[1]], part) for part in caller.users)
        yield from ((inner, outer) for inner, outer in pairs if isinstance(inner, Node))


def written_inputs(module: GraphModule, bases_of: Bases = bases) -> set[Node]:
    """Its placeholders that are changed in place."""
    steps = list(nodes.walk(module))
    changed = memory_of([target for step in steps for target in _changed_by(step)], steps, bases_of)
    return set(changed).intersection(module.graph.find_nodes(op="placeholder"))


def first_writer(written: Node) -> Node:
    """The step of its own graph to name for a write to an input or a buffer."""
    writes = [write for write in writes_to(written) if write.graph is written.graph]
    return next(iter(writes or written.users), written)
