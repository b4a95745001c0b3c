"""What makes `compile()` or the first call raise after the partition, in steps that an audit stops short of."""

import itertools
from collections.abc import Iterator
from types import SimpleNamespace

from torch.fx import GraphModule, Node

from splitcheck.errors import brief
from splitcheck.graph import nodes
from splitcheck.graph.moving import lacks_cuda_kernel
from splitcheck.toolchain.blame import require_upstreams
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.upstream import has, upstream
from splitcheck.toolchain.partitioning.lower import Lowered


def late_failure(lowered: Lowered, in_engines: list[Node], in_pytorch: list[Node]) -> str | None:
    failures = itertools.chain(
        _cache_writes(lowered, in_engines),
        _unbounded(in_engines),
        _inputs(lowered.module),
        _types(in_engines),
        _cpu_only_steps(lowered, in_pytorch),
    )
    return next(failures, None)


def _cpu_only_steps(lowered: Lowered, in_pytorch: list[Node]) -> Iterator[str]:
    if not lowered.call.moves_the_program:
        return
    for node in in_pytorch:
        if lacks_cuda_kernel(node):
            if nodes.resize_call(node):
                cure = "add --allow uint8-resize to `splitcheck fix`"
            else:
                cure = "do it outside the model"
            yield (
                f"once the program is on the GPU, its first call does, since {nodes.op_name(node)} has no CUDA kernel "
                f"for {nodes.dtype_name(nodes.dtype(node))}; {cure}"
            )


def _cache_writes(lowered: Lowered, in_engines: list[Node]) -> Iterator[str]:
    """compile() looks each KV cache up by name among the inputs that engines update in place."""
    inputs = {node.name for node in lowered.module.graph.find_nodes(op="placeholder")}
    written = {node.all_input_nodes[0].name for node in in_engines if nodes.packet(node) in nodes.CACHE_WRITES}
    for name in lowered.kv_caches:
        if name not in inputs:
            yield (
                f"lowering renames the KV cache {name}, as it does in a model with complex tensors; "
                "use real arithmetic, or try use_complex_decomposition=False"
            )
        elif name not in written:
            yield f"the write to the KV cache {name} runs in PyTorch, and must be inside an engine"


def _inputs(module: GraphModule) -> Iterator[str]:
    try:
        upstream("dynamo.utils").parse_graph_io(module, SimpleNamespace())
    except ValueError as error:
        yield f"it takes only tensors and numbers as inputs ({error}); fix that argument in a wrapper module"
    except Exception as error:
        require_upstreams(error)
        yield f"it cannot describe the model's inputs and outputs ({brief(error)}); give each dynamic size a bound"


def _types(in_engines: list[Node]) -> Iterator[str]:
    """The partitioner does not ask whether TensorRT has a type."""
    read = {nodes.dtype(x): node for node in in_engines for x in node.all_input_nodes if x.op != "get_attr"}
    for dtype, node in read.items():
        if dtype is not None and upstream().dtype.try_from(dtype) is None:
            name = nodes.dtype_name(dtype)
            yield f"{node.name} reads {name} in an engine, and TensorRT lacks that type; use int32 or float32"


def _unbounded(in_engines: list[Node]) -> Iterator[str]:
    """Before 2.11, no range is invented for a size that enters an engine."""
    if has(Hook.INVENTED_RANGES):
        return
    inside = set(in_engines)
    read = [source for reader in in_engines for source in reader.all_input_nodes]
    entering = [node for node in read if nodes.producer(node) not in inside]
    for node in entering:
        sizes = nodes.dynamic_sizes(node).values()
        if any(size.node.shape_env.bound_sympy(size.node.expr).upper > 2**62 for size in sizes):
            yield f"a size of {node.name} has no upper bound; export with Dim(max=...), or use torch._check"
