"""Changes that save time, and alter no answer."""

import functools
import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from torch._export import utils as export_utils
from torch.fx import Graph
from torch.fx._lazy_graph_module import _use_lazy_graph_module

from splitcheck.toolchain.quiet import collector_paused
from splitcheck.toolchain.scoped import original, replaced
from splitcheck.toolchain.upstream import converter_registry


@contextmanager
def tuned() -> Iterator[None]:
    """For a whole job. Every lookup of one converter would check the types of all of them."""
    with collector_paused(), replaced(converter_registry().ConverterRegistry, "validate_invariants", lambda _: None):
        yield


@contextmanager
def graphs_unwritten() -> Iterator[None]:
    """Each pass generates Python for a graph that is never called, and prints it for a debug message.

    This is not for a real compile, whose engine cache may hash the printed graph.
    """
    is_logged = logging.root.manager.disable < logging.CRITICAL
    with _use_lazy_graph_module(True), nullcontext() if is_logged else replaced(Graph, "__str__", lambda _: "<graph>"):
        yield


def operators_listed_once() -> AbstractContextManager[None]:
    """For one lowering. torch looks up every composite operator again for each namespace of operators."""
    name = "_materialize_cpp_cia_ops"
    return replaced(export_utils, name, functools.cache(original(export_utils, name)))
