"""Torch-TensorRT 2.15.0 on a torch newer than the one it was made for."""

import functools
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch._inductor.fx_utils import FakeTensorUpdater
from torch.fx import Graph, GraphModule

from splitcheck.toolchain.scoped import replaced
from splitcheck.toolchain.upstream import upstream


def metadata_updater_mended() -> AbstractContextManager[None]:
    """It marks nodes with no metadata, such as an in-place operator's write-back, by taking them out of a set.

    From torch 2.16 that set is a dict by node.
    """

    def start(self: Any, module: GraphModule) -> None:
        FakeTensorUpdater.__init__(self, module)
        for node in module.graph.nodes:
            if node.op == "call_function" and "val" not in node.meta:
                del self.processed_hashes[node]

    if not _updater_keeps_a_dict():
        return nullcontext()
    return replaced(upstream("dynamo.lowering.passes._FakeTensorUpdater").FakeTensorUpdater, "__init__", start)


@functools.cache
def _updater_keeps_a_dict() -> bool:
    return isinstance(FakeTensorUpdater(GraphModule({}, Graph())).processed_hashes, dict)
