"""Running a resize in NumPy in place of PyTorch's CPU kernel."""

import functools
from collections.abc import Callable

import torch
from torch.fx import Node

from splitcheck.graph import nodes
from splitcheck.graph.resize.weights import Array, cuda_resize

Method = Callable[[Array], Array]


def swapped(method: Method, result: torch.Tensor, image: torch.Tensor) -> torch.Tensor:
    """A hook for `run_on_host`: what the method makes of the image, in the type and layout of PyTorch's result."""
    resized = torch.from_numpy(method(image.to(torch.promote_types(image.dtype, torch.float32)).numpy()))
    return torch.empty_like(result).copy_(resized if result.is_floating_point() else resized.round().clamp(0, 255))


def as_on_cuda(resize: Node, result: torch.Tensor, image: torch.Tensor) -> torch.Tensor:
    """The same, with the simulated CUDA kernel of an antialiased resize."""
    call = nodes.resize_call(resize)
    assert call and call.axes
    return swapped(functools.partial(cuda_resize, axes=call.axes, mode=call.mode), result, image)
