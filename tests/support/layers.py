"""Evaluating, with NumPy, the TensorRT layers that the real converters emit."""

import numpy as np
import pytest

from splitcheck.policies import NAMED
from splitcheck.toolchain.builder import network_of
from splitcheck.toolchain.lower import lower
from splitcheck.toolchain.partition import Partitioner, Scenario

trt = pytest.importorskip("tensorrt_rtx")

TYPES = {
    "FLOAT": np.float32,
    "HALF": np.float16,
    "BF16": np.float32,
    "INT32": np.int32,
    "INT64": np.int64,
    "UINT8": np.uint8,
    "BOOL": bool,
}
BINARY = {
    "SUM": np.add,
    "SUB": np.subtract,
    "PROD": np.multiply,
    "DIV": np.divide,
    "FLOOR_DIV": np.floor_divide,
    "MIN": np.minimum,
    "MAX": np.maximum,
    "GREATER": np.greater,
    "LESS": np.less,
    "EQUAL": np.equal,
}
UNARY = {"ROUND": np.rint, "SIN": np.sin, "NEG": np.negative}


def run_engine(program, policy, *inputs, **settings):
    """The outputs of the one engine that the program must become."""
    partitioner = Partitioner(lower(program, {"min_block_size": 1, **settings}))
    scenario = Scenario(NAMED[policy])
    assert partitioner.plan(scenario).counts.cuts == 0
    with partitioner.engines(scenario) as (engine,):
        interpreter = network_of(engine, engine.settings)
        interpreter._construct_trt_network_def()
    network = interpreter.ctx.net
    values = {network.get_input(index).name: np.asarray(given) for index, given in enumerate(inputs)}
    outputs, conditions = [network.get_output(index).name for index in range(network.num_outputs)], []
    for layer in network:
        operands = [
            values[layer.get_input(index).name]
            for index in range(layer.num_inputs)
            if layer.get_input(index) is not None
        ]
        if layer.type.name == "CONDITION":
            conditions += operands
            continue
        output = layer.get_output(0)
        result = _evaluate(layer, operands, tuple(output.shape), conditions)
        assert output.dtype.name != "UINT8" or output.name in outputs, "TensorRT has uint8 only at an engine's edges"
        values[output.name] = np.asarray(result).astype(TYPES[output.dtype.name])
    return [values[name] for name in outputs]


def _evaluate(layer, operands, shape, conditions):
    def typed(name):
        layer.__class__ = getattr(trt, f"I{name}Layer")
        return layer

    match layer.type.name:
        case "CONSTANT":
            weights = typed("Constant").weights
            return np.array(weights if isinstance(weights, np.ndarray) else weights.numpy()).reshape(shape)
        case "CAST" | "IDENTITY" | "CONDITIONAL_INPUT":
            return operands[0]
        case "CONDITIONAL_OUTPUT":
            return operands[0] if conditions[-1] else operands[1]
        case "ELEMENTWISE":
            return BINARY[typed("ElementWise").op.name](*operands)
        case "UNARY":
            return UNARY[typed("Unary").op.name](*operands)
        case "SELECT":
            return np.where(*operands)
        case "GATHER":
            return np.take(*operands, axis=typed("Gather").axis)
        case "REDUCE" if typed("Reduce").op.name == "SUM":
            return operands[0].sum(tuple(axis for axis in range(8) if layer.axes >> axis & 1)).reshape(shape)
        case "SHUFFLE":
            first, second = (list(each) for each in (typed("Shuffle").first_transpose, layer.second_transpose))
            first, second = (first or list(range(8)))[: operands[0].ndim], (second or list(range(8)))[: len(shape)]
            return (
                operands[0]
                .transpose(first)
                .reshape([shape[second.index(axis)] for axis in range(len(shape))])
                .transpose(second)
            )
        case "SLICE":
            steps = zip(typed("Slice").start, layer.stride, shape, strict=True)
            return operands[0][np.ix_(*(start + stride * np.arange(size) for start, stride, size in steps))]
        case "CONCATENATION":
            return np.concatenate(operands, typed("Concatenation").axis)
    raise NotImplementedError(layer.type)
