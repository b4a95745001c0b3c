"""Torch-TensorRT on a torch newer than the one it was made for."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch._inductor.fx_utils import FakeTensorUpdater
from torch.fx import GraphModule

from splitcheck.core.releases import minor
from splitcheck.graph import nodes
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.upstream import has, location, upstream
from splitcheck.toolchain.patches.scoped import replaced

_CLONES_UNTIL = (2, 13)


def metadata_updater_mended() -> AbstractContextManager[None]:
    """It marks nodes with no metadata, such as an in-place operator's write-back, by taking them out of a set.

    From torch 2.16 that set is a dict by node.
    """

    def start(self: Any, module: GraphModule) -> None:
        FakeTensorUpdater.__init__(self, module)
        for node in module.graph.nodes:
            if node.op == "call_function" and "val" not in node.meta:
                del self.processed_hashes[node]

    if not has(Hook.UPDATER_SUBCLASS) or minor(torch.__version__) < (2, 16):
        return nullcontext()
    return replaced(upstream("dynamo.lowering.passes._FakeTensorUpdater").FakeTensorUpdater, "__init__", start)


def restore_dropout_clones(module: GraphModule) -> None:
    """Up to torch 2.13 an idle dropout lowers to a clone, which counts towards `min_block_size`."""
    if minor(location().version) > _CLONES_UNTIL or minor(torch.__version__) <= _CLONES_UNTIL:
        return
    for node in nodes.walk(module):
        if node.target is nodes.aten.dropout.default and not (node.args[1] and node.args[2]):
            node.target = nodes.aten.clone.default
            node.args = node.args[:1]
    nodes.recompile(module)
