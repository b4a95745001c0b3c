"""One resize of the model, with the pictures that it is tried on."""

import functools
from dataclasses import replace

import numpy as np
import torch
from torch.fx import Node

from splitcheck.core.policies import NAMED, STOCK, Policy
from splitcheck.graph import nodes
from splitcheck.graph.execution.swap_resize import Method
from splitcheck.graph.resize import libraries, spread
from splitcheck.graph.resize.libraries import Convention
from splitcheck.graph.resize.weights import Array, Axis, cuda_resize
from splitcheck.report import CPU_KERNEL, CPU_UINT8_KERNEL, FLOAT32_WEIGHTS, FLOAT64_WEIGHTS, Comparison
from splitcheck.toolchain.networks.resize_layers import emitted_resize

_OPERATORS = {kind: packet.default for packet, kind in nodes.RESIZE_KINDS.items()}


class ResizeSample:
    """The reference is the simulated CUDA kernel for an antialiased resize, and PyTorch's CPU kernel for any other."""

    def __init__(self, call: nodes.ResizeCall, axes: tuple[Axis, Axis], pictures: Array, on_bytes: bool) -> None:
        self.call = call
        self.axes = axes
        self.convention = libraries.pytorch(axes, call.mode, call.antialias)
        self.methods: dict[str, Method] = {}
        self.against: dict[str, Comparison] = {}
        on_cuda = functools.partial(cuda_resize, axes=axes, mode=call.mode)
        self._pictures = spread.levels(pictures) if on_bytes else pictures
        if call.antialias:
            self._reference = on_cuda(self._pictures)
        else:
            self._reference = self._on_cpu(self._pictures)

        self._add(FLOAT64_WEIGHTS, self._emitted(STOCK) or self.convention.apply)
        in_float32 = replace(self.convention, precision=np.float32)
        stated = on_cuda if call.antialias else in_float32.apply
        self._add(FLOAT32_WEIGHTS, self._emitted(NAMED["all"]) or stated, has_kernels_weights=call.antialias)
        for name, ways in libraries.libraries(axes, call.mode).items():
            self._add_library(name, ways)
        if call.antialias:
            self._add(CPU_KERNEL, self._on_cpu)
        if on_bytes:
            self._add_integer_kernel()

    def compare(self, other: Convention) -> Comparison:
        figures = spread.compare(self._reference, other.apply(self._pictures), self.convention, other)
        return replace(figures, causes=libraries.causes(self.convention, other))

    def _on_cpu(self, image: Array) -> Array:
        size = [axis.size_out for axis in self.axes]
        scales = [axis.scale for axis in self.axes]
        batch = torch.from_numpy(image).reshape(-1, *image.shape[-3:])
        resized = _OPERATORS[self.call.mode, self.call.antialias](batch, size, self.axes[0].align_corners, *scales)
        return np.asarray(resized.reshape(*image.shape[:-2], *size))

    def _emitted(self, policy: Policy) -> Method | None:
        """The policy's layers, summed as the reference sums: only a GPU shows TensorRT's own order."""
        if (exactly := emitted_resize(self.call, self.axes, policy)) is None:
            return None

        def method(image: Array) -> Array:
            if not self.call.antialias:
                return exactly(image).astype(image.dtype)
            rounded, exact = (cuda_resize(pixels, self.axes, self.call.mode) for pixels in (image, image.astype(float)))
            return np.asarray(rounded + (exactly(image) - exact).round(9), image.dtype)

        return method

    def _add(self, name: str, method: Method, has_kernels_weights: bool = False) -> None:
        figures = spread.compare(self._reference, method(self._pictures), self.convention)
        by_construction = has_kernels_weights and figures.max == 0
        self.methods[name] = method
        self.against[name] = replace(figures, by_construction=by_construction)

    def _add_library(self, name: str, ways: list[Convention]) -> None:
        match = tuple(libraries.matching_calls(self.convention, ways, self.axes))
        self.methods[name] = ways[0].apply
        self.against[name] = replace(self.compare(ways[0]), match=match)

    def _add_integer_kernel(self) -> None:
        """It gives whole levels, so it is held against the rounded reference."""

        def method(image: Array) -> Array:
            return self._on_cpu(image.astype(np.uint8)).astype(np.float32)

        figures = spread.compare(spread.levels(self._reference), method(self._pictures), self.convention)
        self.methods[CPU_UINT8_KERNEL] = method
        self.against[CPU_UINT8_KERNEL] = figures


ResizeSamples = dict[Node, ResizeSample]
