"""What makes `compile()` raise after it has partitioned, in steps that an audit stops short of."""

from collections.abc import Iterator
from types import SimpleNamespace

from torch.fx import GraphModule, Node

from splitcheck import nodes
from splitcheck.toolchain.upstream import upstream

_CACHE_WRITES = (nodes.aten.slice_scatter, nodes.aten.index_copy)


def late_failure(module: GraphModule, in_engines: list[Node], in_pytorch: list[Node]) -> str | None:
    return next(
        (each for found in (_cache_writes(module, in_pytorch), _inputs(module), _types(in_engines)) for each in found),
        None,
    )


def _cache_writes(module: GraphModule, in_pytorch: list[Node]) -> Iterator[str]:
    """Lowering drops the write-back of a KV cache, counting on an engine to do it."""
    caches = module.meta.get("_predicted_kv_bindings", ())
    for node in in_pytorch:
        if nodes.packet(node) in _CACHE_WRITES and (name := node.all_input_nodes[0].name) in caches:
            yield f"the write to the KV cache {name} runs in PyTorch, and must be inside an engine"


def _inputs(module: GraphModule) -> Iterator[str]:
    try:
        upstream("dynamo.utils").parse_graph_io(module, SimpleNamespace())
    except ValueError as error:
        yield f"it takes only tensors and numbers as inputs ({error}); fix that argument in a wrapper module"


def _types(in_engines: list[Node]) -> Iterator[str]:
    """The partitioner does not ask whether TensorRT has a type."""
    read = {nodes.dtype(each): node for node in in_engines for each in node.all_input_nodes if each.op != "get_attr"}
    for dtype, node in read.items():
        if dtype is not None and upstream().dtype.try_from(dtype) is None:
            yield (
                f"{node.name} reads {nodes.dtype_name(dtype)} in an engine, "
                "and TensorRT lacks that type; use int32 or float32"
            )
