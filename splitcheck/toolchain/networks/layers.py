"""Reading a TensorRT network into the layers and wires that `simulation/` evaluates."""

import ctypes
import functools
import sys
from typing import Any

import numpy as np
import torch

from splitcheck.toolchain.install.hooks import moved
from splitcheck.toolchain.networks.simulation.layer import Layer, Wire
from splitcheck.toolchain.networks.simulation.quantization import FP4_LEVELS

_CLASSES = {
    "CONDITIONAL_INPUT": "IIfConditionalInputLayer", "CONDITIONAL_OUTPUT": "IIfConditionalOutputLayer",
    "ELEMENTWISE": "IElementWiseLayer", "SOFTMAX": "ISoftMaxLayer", "TOPK": "ITopKLayer",
}  # fmt: skip
"""Those that are not named as their kind is."""
_BYTES_AS = {"BF16": torch.bfloat16, "FP8": torch.float8_e4m3fn, "E8M0": torch.float8_e8m0fnu}


class LayerReader:
    def __init__(self) -> None:
        self._wires: dict[Any, Wire] = {}

    def wire(self, tensor: Any) -> Wire:
        if tensor not in self._wires:
            is_known = tensor.shape.__len__() >= 0
            self._wires[tensor] = Wire(tensor.dtype.name, tuple(tensor.shape) if is_known else None)
        return self._wires[tensor]

    def layer(self, layer: Any) -> Layer:
        """A network hands out every layer as an `ILayer`. Setting its class is how TensorRT says to get at the rest."""
        kind = layer.type.name
        name = _CLASSES.get(kind, f"I{kind.title().replace('_', '')}Layer")
        layer.__class__ = getattr(sys.modules["tensorrt"], name, type(layer))
        inputs = [tensor and self.wire(tensor) for tensor in map(layer.get_input, range(layer.num_inputs))]
        while inputs and inputs[-1] is None:
            inputs.pop()
        outputs = tuple(self.wire(layer.get_output(index)) for index in range(layer.num_outputs))
        if kind == "ASSERTION":  # so that it can be asked for, like any other layer
            outputs = (Wire("BOOL", None),)
        return Layer(kind, tuple(inputs), outputs, layer, functools.partial(_weights, layer))


def _weights(layer: Any, name: str) -> torch.Tensor:
    weights = getattr(layer, name)
    if isinstance(weights, np.ndarray):
        return torch.from_numpy(weights)
    if not weights.size:
        return torch.empty(0)
    data = _bytes_of(weights)
    if weights.dtype.name in _BYTES_AS:
        return data.view(_BYTES_AS[weights.dtype.name])
    nibbles = torch.stack([data & 15, data >> 4], 1).flatten().long()
    if weights.dtype.name == "INT4":
        return (nibbles ^ 8) - 8
    return torch.tensor([*FP4_LEVELS, *(-level for level in FP4_LEVELS)])[nibbles]


class _Weights(ctypes.Structure):
    """`nvinfer1::Weights`."""

    _fields_ = (("type", ctypes.c_int32), ("values", ctypes.c_void_p), ("count", ctypes.c_int64))


def _bytes_of(weights: Any) -> torch.Tensor:
    """The bindings have no way to read a type that NumPy lacks, so this reads the C++ object behind them."""
    _check_layout()
    if weights.dtype.name in ("INT4", "FP4"):
        size = (weights.size + 1) // 2
    else:
        size = weights.nbytes
    return torch.frombuffer((ctypes.c_uint8 * size).from_address(_behind(weights).values), dtype=torch.uint8)


def _behind(weights: Any) -> _Weights:
    """A pybind11 object begins with the address of its C++ object."""
    return _Weights.from_address(ctypes.c_void_p.from_address(id(weights) + object.__basicsize__).value or 0)


@functools.cache
def _check_layout() -> None:
    """Raises unless weights whose address is known read back as they were made."""
    tensorrt = sys.modules["tensorrt"]
    known = torch.zeros(3, dtype=torch.bfloat16)
    probe = tensorrt.Weights(tensorrt.DataType.BF16, known.data_ptr(), 3)
    held = _behind(probe) if type(type(probe)).__name__ == "pybind11_type" else None
    if held is None or (held.type, held.values, held.count) != (int(probe.dtype), known.data_ptr(), 3):
        raise moved("the memory layout of tensorrt.Weights")
