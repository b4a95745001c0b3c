"""The one search for what can be dropped: remedies, rewrites, and steps in float32."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
E = TypeVar("E", bound=Exception)


def fewest(items: Iterable[T], serves: Callable[[list[T]], bool]) -> list[T]:
    """Drops all that the rest serve without, by halves and the last first. Together, the items must serve.

    What it holds has always been seen to serve. So `serves` may just say no once a budget is spent.
    """
    given = list(items)
    kept = list(range(len(given)))
    refused = []
    droppable = [kept] if kept else []
    while droppable:
        some = droppable.pop()
        rest = [position for position in kept if position not in some]
        if rest not in refused and serves([given[position] for position in rest]):
            kept = rest
            continue
        refused.append(rest)
        if middle := len(some) // 2:
            droppable += [some[:middle], some[middle:]]
    return [given[position] for position in kept]


def culprit(items: list[T], attempt: Callable[[list[T]], object], kind: type[E], error: E) -> tuple[T, E]:
    """`attempt` has raised `error` on all the items. Gives the last of the fewest that fail together, and their error.

    Among rewrites, the others are there only to make its node.
    """
    errors = [error]

    def fails(some: list[T]) -> bool:
        try:
            attempt(some)
        except kind as again:
            errors.append(again)
            return True
        return False

    return fewest(items, lambda some: bool(some) and fails(some))[-1], errors[-1]
