"""What makes `compile()` or the first call raise after the partition, in steps that an audit stops short of."""

import itertools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from torch.fx import GraphModule, Node

from splitcheck.errors import brief
from splitcheck.graph import nodes
from splitcheck.graph.attention_layouts import broken_reader, layouts_on_cuda
from splitcheck.graph.cuda_kernels import HALVES, computed_in, is_on_gpu, lacks_cuda_kernel, why_no_kernel
from splitcheck.toolchain.blame import require_upstreams
from splitcheck.toolchain.install.hooks import Hook
from splitcheck.toolchain.install.upstream import has, upstream
from splitcheck.toolchain.partitioning.lower import Lowered
from splitcheck.toolchain.partitioning.placement import steps_on_gpu


def late_failure(lowered: Lowered, in_engines: list[Node], in_pytorch: list[Node]) -> str | None:
    failures = itertools.chain(
        _attention_layouts(lowered),
        _cache_writes(lowered, in_engines),
        _unbounded(in_engines),
        _inputs(lowered.module),
        _types(in_engines),
        _missing_kernels(lowered, in_engines, in_pytorch),
    )
    return next(failures, None)


def _missing_kernels(lowered: Lowered, in_engines: list[Node], in_pytorch: list[Node]) -> Iterator[str]:
    lacking = [step for node in in_pytorch for step in nodes.with_inside(node) if lacks_cuda_kernel(step)]
    if not lacking:
        return
    fed_from_the_gpu = steps_on_gpu(lowered, in_engines, inputs_on_gpu=False)
    for node in lacking:
        if nodes.cuda_device(lowered.module) and not is_on_gpu(node):  # after a `.cpu()` of the model's own
            continue
        if computed_in(node) in HALVES:
            cure = "keep that step in float32, as `splitcheck fix --precision` does"
        elif not is_on_gpu(node) and node not in fed_from_the_gpu:
            continue
        elif nodes.resize_call(node):
            cure = "resize in float32, or try `splitcheck fix --allow uint8-resize`"
        else:
            cure = "do it outside the model"
        yield f"on a GPU, the first call of its result does, since {why_no_kernel(node)}; {cure}"


def _attention_layouts(lowered: Lowered) -> Iterator[str]:
    """Lowering here has the layouts that the file recorded. Where it decomposes attention, it asks no kernel."""
    settings: Any = lowered.settings
    if not lowered.call.moves_the_program or not has(Hook.DECOMPOSE_ATTENTION) or settings.decompose_attention:
        return
    if reader := broken_reader(lowered.call.program.graph_module, layouts_on_cuda):
        where = f" at {source}" if (source := nodes.source(reader)) else ""
        yield (
            f"{nodes.op_name(reader)}{where} counts on the layout that attention has on the CPU, and CUDA's kernels "
            "give another; export the model on the GPU, or try `splitcheck fix`"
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
