"""Changes that save time, and alter no answer."""

import functools
import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from torch._export import utils as export_utils
from torch.fx import Graph, GraphModule
from torch.fx._lazy_graph_module import _use_lazy_graph_module

from splitcheck.toolchain.install.upstream import converter_registry, upstream
from splitcheck.toolchain.patches.scoped import original, replaced
from splitcheck.toolchain.quiet import collector_paused

_RECOMPILE = GraphModule.recompile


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


@contextmanager
def code_written_on_use() -> Iterator[None]:
    """For one lowering. torch's own steps generate Python for the graph a dozen times, even with lazy modules.

    The last passes still generate it, so a graph that has no valid Python fails as it does in a real compile.
    """
    compiler, as_usual = upstream("dynamo._compiler"), replaced(GraphModule, "recompile", _RECOMPILE)
    with (
        replaced(GraphModule, "recompile", _put_off),
        replaced(compiler, "post_lowering", as_usual(original(compiler, "post_lowering"))),
    ):
        yield


def _put_off(module: GraphModule) -> None:
    if trees := getattr(module.graph._codegen, "pytree_info", None):
        module._in_spec, module._out_spec = trees.in_spec, trees.out_spec
    vars(module).pop("_code", None)
    for name in ("forward", "_code"):
        setattr(type(module), name, _Unwritten(module, name))  # each graph module has a class of its own
    for child in module.children():
        if isinstance(child, GraphModule):
            child.recompile()


@dataclass
class _Unwritten:
    """An attribute of a graph module that generates the module's code when it is first read."""

    module: GraphModule
    name: str

    def __get__(self, instance: object, owner: type) -> Any:
        _RECOMPILE(self.module)
        return getattr(owner if instance is None else instance, self.name)


def operators_listed_once() -> AbstractContextManager[None]:
    """For one lowering. torch looks up every composite operator again for each namespace of operators."""
    name = "_materialize_cpp_cia_ops"
    return replaced(export_utils, name, functools.cache(original(export_utils, name)))
