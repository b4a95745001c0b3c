"""Running Torch-TensorRT's own compile up to a point, and taking what it has there."""

import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn

from torch.fx import Node

from splitcheck.toolchain.engine import Engine
from splitcheck.toolchain.install.hooks import Hook, original
from splitcheck.toolchain.install.upstream import converter_registry, has, upstream
from splitcheck.toolchain.patches.scoped import replaced


class Captured(BaseException):
    """Carries the positional arguments of the intercepted call. Upstream's `except Exception` lets it through."""


def stopping_at(owner: Any, name: str) -> AbstractContextManager[None]:
    def stop(*args: Any, **_: Any) -> NoReturn:
        raise Captured(*args)

    return replaced(owner, name, stop)


@contextmanager
def watching(owner: Any, name: str) -> Iterator[list[Any]]:
    """Yields a list that gets what each call returns."""
    results = []

    def watched(call: Any, *args: Any, **kwargs: Any) -> Any:
        results.append(call(*args, **kwargs))
        return results[-1]

    with intercepted(owner, name, watched):
        yield results


@contextmanager
def errors_logged() -> Iterator[list[str]]:
    """Yields a list that gets TensorRT's error messages, which Torch-TensorRT only logs."""
    said: list[str] = []
    with replaced(original(upstream("logging"), "_LOGGER"), "error", said.append):
        yield said


@contextmanager
def logs_caught() -> Iterator[list[logging.LogRecord]]:
    """Yields a list that gets the records of every logger, at every level. None reaches a handler."""
    records: list[logging.LogRecord] = []
    with (
        replaced(logging.Logger, "handle", lambda _, record: records.append(record)),
        replaced(logging.Logger, "isEnabledFor", lambda *_: True),
    ):
        yield records


def intercepted(owner: Any, name: str, around: Callable[..., Any]) -> AbstractContextManager[None]:
    """Each call goes to `around`, with the original function as its first argument."""
    return replaced(owner, name, functools.partial(around, original(owner, name)))


@contextmanager
def unproven_masks() -> Iterator[list[Node]]:
    """Yields a list that gets each reader of an attention mask that lowering could not prove causal, or not causal."""
    if not has(Hook.CAUSAL_PROOF):
        yield []
        return
    causal_pass = upstream("dynamo.lowering.passes.force_causal_efficient_attention")
    readers = list[Node]()

    def watched(prove: Any, module: Any, mask: Node, length: Any) -> Any:
        if (proof := prove(module, mask, length)) is None:
            readers.extend(mask.users)
        return proof

    with intercepted(causal_pass, "_prove_causal", watched):
        yield readers


@contextmanager
def engines_unbuilt() -> Iterator[None]:
    """Puts an `Engine` in place of each build. The dry-run statistics go too, as they raise on a string input."""
    compiler = upstream("dynamo._compiler")
    with replaced(compiler, "convert_module", Engine), replaced(compiler, "parse_graph_io", lambda *_: None):
        yield


@contextmanager
def registry_settings(settings: Any) -> Iterator[None]:
    """The converter registry is global, and keeps the settings of the last compile."""
    registry = converter_registry().DYNAMO_CONVERTERS
    with (
        replaced(registry, "compilation_settings", settings),
        replaced(registry, "disallowed_targets", settings.torch_executed_ops),
    ):
        yield
