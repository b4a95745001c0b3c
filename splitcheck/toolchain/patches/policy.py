"""A policy as one scope. The audit and `splitcheck.policy()` use the same one, so what is audited is what compiles."""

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


def is_emulated(policy: Policy, module: GraphModule) -> bool:
    """Whether the policy uses a rule that the toolchain lacks, and the graph has a node for that rule to judge."""
    graph = list(nodes.walk(module))
    return (
        policy.antialias == "default"
        and not resize_rule.toolchain_has_default_rule()
        and any(node.target in resize_rule.TARGETS for node in graph)
    ) or (policy.uint8 is not None and uint8_rule.differs(policy.uint8, graph))
