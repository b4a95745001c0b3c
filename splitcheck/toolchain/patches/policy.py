"""A policy as one scope. The audit and `splitcheck.policy()` use the same one, so what is audited is what compiles."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from splitcheck.core.policies import STOCK, Policy
from splitcheck.errors import SplitcheckError
from splitcheck.toolchain.install.upstream import location
from splitcheck.toolchain.patches import resize_rule, uint8_rule


@contextmanager
def applied(policy: Policy) -> Iterator[None]:
    if policy != STOCK and not location().has_policies:
        raise SplitcheckError(
            f"The policy {policy.name} needs Torch-TensorRT 2.15, and this is {location().version}. "
            "Upgrade it, or rewrite the model with `splitcheck fix`."
        )
    with ExitStack() as stack:
        if policy.antialias is not None:
            stack.enter_context(resize_rule.applied(policy.antialias))
        if policy.uint8 is not None:
            stack.enter_context(uint8_rule.applied(policy.uint8))
        yield
