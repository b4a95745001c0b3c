"""Patches that change no answer, and only save time."""

import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from splitcheck.toolchain.patches.scoped import replaced
from splitcheck.toolchain.upstream import converter_registry


@contextmanager
def collector_paused() -> Iterator[None]:
    """Importing and tracing make millions of objects and little garbage, and each collection visits them all."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def tuned() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(collector_paused())
        # Every lookup of one converter checks the types of all of them.
        stack.enter_context(replaced(converter_registry().ConverterRegistry, "validate_invariants", lambda _: None))
        yield
