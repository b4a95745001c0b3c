"""Where TensorRT promises no result, so that the simulation may not assume PyTorch's."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from splitcheck.graph import nodes
from splitcheck.graph.execution.cpu_kernels import Call
from splitcheck.graph.nodes import aten

NAN = "it reads NaN, which TensorRT's min, max and clip need not pass on"
REPEATS = "it writes to one place twice, and TensorRT does not say which value stays"
_EXTREMES = nodes.packets(
    "min max amin amax aminmax minimum maximum clamp clamp_ clamp_min clamp_max clip clip_ hardtanh hardtanh_"
)


def relied_on(call: Call) -> str | None:
    """The undefined behaviour that this call meets, if any."""
    if nodes.packet(call.node) in _EXTREMES:
        floats = [value for value in call.args if isinstance(value, Tensor) and value.is_floating_point()]
        if any(value.numel() and value.max().isnan() for value in floats):
            return NAN
        return None
    writes = _writes(call)
    if writes and len(writes[0].unique()) < len(writes[0]):
        return REPEATS
    return None


def run_otherwise(call: Call) -> Any:
    """The result if NaN is dropped, or if the first of two writes to one place stays."""
    if (writes := _writes(call)) is None:
        args = tree_map_only(Tensor, lambda value: value.masked_fill(value.isnan(), 0), call.args)
        return call.target(*args, **call.kwargs)
    places, values = writes
    result = call.run()
    written = result.flatten().clone()
    written[places.flip(0)] = values.flip(0).to(written.dtype)
    return result.copy_(written.view(result.shape))


def _writes(call: Call) -> tuple[Tensor, Tensor] | None:
    """For a scatter that overwrites: the flat place of each write, and its value."""
    name = nodes.op_name(call.node).replace("_.", ".")
    if name not in ("aten.scatter.src", "aten.index_put.default", "aten.index_copy.default"):
        return None
    given = nodes.by_name(call.node, call.args, call.kwargs)
    if given.get("accumulate"):
        return None
    places = torch.arange(given["self"].numel()).view(given["self"].shape)
    if "indices" in given:
        places = aten.index.Tensor(places, given["indices"])
        values = given["values"]
        values = values.reshape(values.shape[max(values.ndim - places.ndim, 0) :]).expand_as(places)
    elif "src" in given:
        places = places.gather(given["dim"], given["index"])
        values = given["src"][tuple(map(slice, places.shape))]
    else:
        places = places.index_select(given["dim"], given["index"])
        values = given["source"]
    return places.flatten(), values.flatten()
