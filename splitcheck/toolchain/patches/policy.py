"""A policy as one scope. The audit and `splitcheck.policy()` use the same one, so what is audited is what compiles."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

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
