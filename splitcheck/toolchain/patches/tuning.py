"""Skipping work that Torch-TensorRT and torch repeat, and that alters no answer."""

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from torch._export import utils as export_utils
from torch.export import exported_program
from torch.fx import GraphModule

from splitcheck.graph import nodes
from splitcheck.toolchain.install.hooks import original
from splitcheck.toolchain.install.upstream import converter_registry
from splitcheck.toolchain.patches.scoped import replaced


def registry_unvalidated() -> AbstractContextManager[None]:
    """Every lookup of one converter would check the types of all of them."""
    return replaced(converter_registry().ConverterRegistry, "validate_invariants", lambda _: None)


def operators_listed_once() -> AbstractContextManager[None]:
    """For one lowering. torch looks up every composite operator again for each namespace of operators."""
    name = "_materialize_cpp_cia_ops"
    return replaced(export_utils, name, functools.cache(original(export_utils, name)))


@contextmanager
def other_accelerators_left_out(module: GraphModule) -> Iterator[None]:
    """For one lowering. torch overrides a thousand operators for each kind of device that it knows, such as XLA."""
    in_use = {"cpu", "cuda", "meta"} | {tensor.device.type for tensor in nodes.results(*nodes.walk(module))}
    with ExitStack() as stack:
        for name in ("_BACKEND_KEYS_TO_OVERRIDE", "_AUTOGRAD_ALIAS_BACKEND_KEYS_TO_OVERRIDE"):
            keys = original(exported_program, name)
            needed = [key for key in keys if key.name.removeprefix("Autograd").lower() in in_use]
            stack.enter_context(replaced(exported_program, name, needed))
        yield
