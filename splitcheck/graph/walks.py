"""Following a graph from some of its nodes."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from torch.fx import Node

from splitcheck.graph import nodes

T = TypeVar("T", bound=Hashable)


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


def aliases_of(node: Node) -> list[Node]:
    """The readers that share the node's memory: its views, and the writes to it."""
    sharing = (user for user in node.users if nodes.is_view_or_write(nodes.producer(user)))
    return [user for user in sharing if user.args and user.args[0] is node]


def upstream_of(node: Node) -> set[Node]:
    """The node and all that its value depends on, through branches and through writes to its memory."""

    def sources(reader: Node) -> list[Node]:
        return [*reader.all_input_nodes, *nodes.inside(reader), *writes_to(reader)]

    return set(reachable([node], sources))


def writes_to(node: Node) -> list[Node]:
    """The operators that change the node's tensor in place, directly or through a view."""
    return [alias for alias in reachable(aliases_of(node), aliases_of) if nodes.writes_in_place(alias)]


def first_writer(written: Node) -> Node:
    """The operator to name for a write to an input or a buffer."""
    return next(iter(writes_to(written) or written.users), written)
