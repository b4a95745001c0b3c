"""An antialiased resize as gathers, multiplies and sums. A matrix product would be shorter, but may run in TF32."""

from collections.abc import Iterator

import torch
from torch.fx import GraphModule, Node

from splitcheck import nodes
from splitcheck.nodes import aten
from splitcheck.resize.weights import cuda_taps
from splitcheck.rewrite.editor import Editor, Site, wrapper_calls

# Summing in another order costs a few units in the last place. A half-precision result may round the other way.
TOLERANCE = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


def sites(module: GraphModule) -> Iterator[Site]:
    reachable = {module.graph, *wrapper_calls(module)}
    for node in nodes.walk(module):
        call, dtype = nodes.resize_call(node), nodes.dtype(node)
        if call is None or not call.antialias:
            continue
        if not call.static:
            yield Site((node,), "its size is dynamic, so its weights are not constants")
        elif dtype not in TOLERANCE:
            yield Site(
                (node,), f"it works on {nodes.dtype_name(dtype)}; call .float() before it to get the float32 result"
            )
        elif node.graph not in reachable:
            yield Site((node,), "it is inside a branch or a loop")
        else:
            yield Site(
                (node,),
                "gathers, multiplies and sums with the weights of PyTorch's CUDA kernel",
                _apply,
                TOLERANCE[dtype],
            )


def _apply(editor: Editor, site: list[Node]) -> None:
    (node,) = site
    call, result = nodes.resize_call(node), nodes.value(node)
    assert call and call.axes
    image = node.all_input_nodes[0]
    if nodes.dtype(image) != torch.float32:
        image = editor.call(node, aten._to_copy.default, image, dtype=torch.float32)
    for dim in (3, 2):  # width first, as PyTorch does
        indices, weights, in_window = map(torch.from_numpy, cuda_taps(call.axes[dim - 2], call.mode).along(dim))
        image = editor.call(node, aten.index_select.default, image, dim, editor.constant(node, indices.flatten().int()))
        image = editor.call(node, aten.unflatten.int, image, dim, list(indices.shape))
        if not in_window.all():  # before the multiply, since infinity times zero is NaN
            image = editor.call(node, aten.masked_fill.Scalar, image, editor.constant(node, ~in_window), 0.0)
        image = editor.call(node, aten.mul.Tensor, image, editor.constant(node, weights))
        image = editor.call(node, aten.sum.dim_IntList, image, [dim + 1])
    if result.dtype != torch.float32:
        image = editor.call(node, aten._to_copy.default, image, dtype=result.dtype)
    if not result.is_contiguous():  # later views count on the layout
        image = editor.call(node, aten.clone.default, image, memory_format=torch.channels_last)
    editor.replace(node, image)
