"""The policies' converter for an antialiased resize.

It differs from Torch-TensorRT 2.15.0's in two ways. The weights are those of PyTorch's CUDA kernel. And pixels past a
window's end are masked before the multiply, which leaves TensorRT free to fuse the multiply with the sum.
"""

from typing import Any

import numpy as np
import torch

from splitcheck.graph import nodes
from splitcheck.graph.resize.weights import cuda_taps
from splitcheck.toolchain.install.upstream import converter_utils, upstream


def convert(ctx: Any, target: Any, args: Any, kwargs: Any, name: str) -> Any:
    utils = converter_utils()
    layers = upstream("dynamo.conversion.impl")
    call = nodes.resize_call(ctx.current_node)
    origin = (ctx, target, upstream("dynamo._SourceIR").SourceIR.ATEN)
    assert call and call.axes
    source = utils.get_trt_tensor(ctx, args[0], f"{name}_source")
    image = utils.cast_trt_tensor(ctx, source, torch.float32, f"{name}_widen")
    for dim in (3, 2):  # width first, as PyTorch does
        indices, weights, in_window = cuda_taps(call.axes[dim - 2], call.mode).along(dim)
        pixels = utils.get_trt_tensor(ctx, indices.astype(np.int32), f"{name}_pixels_{dim}")
        gather = ctx.net.add_gather(image, pixels, dim)
        utils.set_layer_name(gather, target, f"{name}_windows_{dim}")
        image = gather.get_output(0)
        if not in_window.all():
            zero = np.zeros((1,) * weights.ndim, np.float32)
            image = layers.condition.where(*origin, f"{name}_mask_{dim}", image, zero, in_window)
        image = layers.elementwise.mul(*origin, f"{name}_weigh_{dim}", image, weights)
        image = layers.reduce.sum(*origin, f"{name}_total_{dim}", image, dim + 1, False)
    return utils.cast_trt_tensor(ctx, image, source.dtype, f"{name}_narrow")
