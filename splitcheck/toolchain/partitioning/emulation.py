"""Which of the policies' rules the toolchain has, and the users' `with splitcheck.policy(...)` blocks."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torch.fx import GraphModule

from splitcheck.core.policies import Policy
from splitcheck.graph import nodes, policy_rules
from splitcheck.toolchain.patches import resize_rule, uint8_rule
from splitcheck.toolchain.patches.policy import applied


def own_rules() -> dict[str, bool]:
    return {
        "default resize rule": resize_rule.toolchain_has_default_rule(),
        "uint8 cast rule": uint8_rule.toolchain_has_cast(),
        "uint8 select rule": uint8_rule.toolchain_has_select(),
    }


def is_emulated(policy: Policy, module: GraphModule) -> bool:
    """Whether the policy uses a rule that the toolchain lacks, and the graph has a node for that rule to judge."""
    graph = list(nodes.walk(module))
    has_resize = policy_rules.has_resize(graph)
    if policy.antialias == "default" and has_resize and not resize_rule.toolchain_has_default_rule():
        return True
    return policy.uint8 is not None and uint8_rule.differs(policy.uint8, graph)


class Blocks:
    """The users' `with` blocks. Threads and generators end them in any order, so the newest that is open applies."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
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

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Within the block no policy applies. Other threads wait to open a block, to end one, or to suspend them."""
        with self._lock:
            before = self._open
            self._open = {}
            try:
                self._apply_newest()
                yield
            finally:
                self._open = before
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
