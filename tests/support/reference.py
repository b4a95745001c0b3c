"""Torch-TensorRT's own `compile()` with only the engine build replaced: the answer that an audit must give."""

import operator
from collections import Counter
from unittest import mock

import torch
from torch.fx.node import _get_qualified_name

import splitcheck
from splitcheck.toolchain.install.upstream import upstream
from splitcheck.toolchain.quiet import quiet


class Unbuilt(torch.nn.Module):
    def __init__(self, module, inputs, *args, **kwargs):
        super().__init__()
        self.inputs = inputs
        caches = module.graph.find_nodes(op="placeholder")
        writes = (torch.ops.aten.index_copy.default, torch.ops.aten.slice_scatter.default)
        written = [
            cache for cache in caches if any(user.target in writes and user.args[0] is cache for user in cache.users)
        ]
        self.aliased_io = {each.name: (each.target, "kv_cache_update") for each in written}  # as a built engine reports

    def set_output_tensors_as_unowned(self, enabled):
        pass


def compiled_model(path, policy="stock", inputs=None, **settings):
    with quiet():
        compiler = upstream("dynamo._compiler")
        program = torch.export.load(path)
        args, kwargs = program.example_inputs or ((), {})
        with (
            splitcheck.policy(policy),
            mock.patch.object(compiler, "convert_module", Unbuilt),
            mock.patch("torch.cuda.mem_get_info", lambda: (1, 1)),
        ):
            device = upstream().Device(gpu_id=0)
            return compiler.compile(program, arg_inputs=inputs or args, kwarg_inputs=kwargs, device=device, **settings)


def largest_batch(path):
    """The one that the model's only engine would be built for."""
    (engine,) = (module for module in compiled_model(path).modules() if isinstance(module, Unbuilt))
    return engine.inputs[0].shape["max_shape"][0]


def compiled_partition(path, policy="stock", inputs=None, **settings):
    """The number of engines, and the operators left in PyTorch."""
    compiled = compiled_model(path, policy, inputs, **settings)
    graphs = [
        each
        for name, each in compiled.named_modules()
        if name == "" or (name.startswith("_run_on_gpu") and "." not in name)
    ]
    calls = [
        node.target
        for graph in graphs
        if hasattr(graph, "graph")
        for node in graph.graph.nodes
        if node.op == "call_function"
    ]
    left = Counter(
        _get_qualified_name(call).removeprefix("torch.ops.") for call in calls if call is not operator.getitem
    )
    return sum(isinstance(module, Unbuilt) for module in compiled.modules()), left


def audited_partition(result):
    return result.engines, Counter(fallback.op for fallback in result.fallbacks)
