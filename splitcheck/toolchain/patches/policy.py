"""A policy as one scope. The audit and `splitcheck.policy()` use the same one, so what is audited is what compiles."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torch.fx import GraphModule

from splitcheck import nodes
from splitcheck.policies import Policy
from splitcheck.toolchain.patches import resize_rule, uint8_rule


@contextmanager
def applied(policy: Policy) -> Iterator[None]:
    with ExitStack() as stack:
        if policy.antialias is not None:
            stack.enter_context(resize_rule.applied(policy.antialias))
        if policy.uint8 is not None:
            stack.enter_context(uint8_rule.applied(policy.uint8))
        yield


class Blocks:
    """The users' `with` blocks. Threads and generators end them in any order, so the newest that is open applies."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open: dict[object, Policy] = {}
        self._current: Policy | None = None
        self._patches = ExitStack()

    @contextmanager
    def opened(self, policy: Policy) -> Iterator[None]:
        block = object()
        try:
            with self._lock:
                self._open[block] = policy
                self._apply_newest()
            yield
        finally:
            with self._lock:
                del self._open[block]
                self._apply_newest()

    def _apply_newest(self) -> None:
        newest = next(reversed(self._open.values()), None)
        if newest != self._current:
            self._patches.close()
            self._current = None
            if newest:
                self._patches.enter_context(applied(newest))
                self._current = newest


BLOCKS = Blocks()


def is_emulated(policy: Policy, module: GraphModule) -> bool:
    """Whether the policy uses a rule that the toolchain lacks, and the graph has a node for that rule to judge."""
    graph = list(nodes.walk(module))
    return (
        policy.antialias == "default"
        and not resize_rule.toolchain_has_default_rule()
        and any(node.target in resize_rule.TARGETS for node in graph)
    ) or (policy.uint8 is not None and uint8_rule.differs(policy.uint8, graph))
