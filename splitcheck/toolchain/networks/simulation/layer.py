"""A network as the simulation reads it. `networks/layers.py` makes these."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

HELD_AS = {
    "FLOAT": torch.float32, "HALF": torch.float16, "BF16": torch.bfloat16, "BOOL": torch.bool,
    "INT32": torch.int32, "INT64": torch.int64, "UINT8": torch.uint8, "INT8": torch.int8, "INT4": torch.int8,
    "FP8": torch.float32, "FP4": torch.float32, "E8M0": torch.float32,
}  # fmt: skip
"""The torch type that holds the values of each TensorRT type."""


class NotSimulated(Exception):
    """There is no rule here for this layer, so its result is unknown."""


class EngineFails(Exception):
    """TensorRT would stop with an error on these inputs."""


@dataclass(frozen=True, eq=False)
class Wire:
    """A tensor of the network. Names need not be unique, so each is equal only to itself."""

    dtype: str
    shape: tuple[int, ...] | None
    """As TensorRT infers it, with -1 for a size that it learns at run time."""

    def holding(self, value: Any, held_as: Mapping[str, torch.dtype] = HELD_AS) -> torch.Tensor:
        """A PyTorch value as this wire carries it. A number may travel as a vector of one."""
        tensor = torch.as_tensor(value).to(held_as[self.dtype])
        if self.shape is not None and tensor.numel() == 1:
            return tensor.reshape([1] * len(self.shape))
        return tensor


@dataclass(frozen=True, eq=False)
class Layer:
    kind: str
    inputs: tuple[Wire | None, ...]
    outputs: tuple[Wire, ...]
    options: Any
    """TensorRT's own object for the layer, such as an `IShuffleLayer`."""
    weights: Callable[[str], torch.Tensor]
    """Gives the flat values of an option such as "kernel"."""


LayerFunctions = dict[str, Callable[..., Any]]


def axes_of(mask: int) -> list[int]:
    return [axis for axis in range(mask.bit_length()) if mask >> axis & 1]


def sizes(given: torch.Tensor | None, fixed: Any) -> list[int]:
    """A list of sizes that a layer takes from an input if it has one, and else from its options."""
    if given is None:
        return list(fixed)
    return given.flatten().tolist()


def require_broadcast(*operands: torch.Tensor) -> None:
    for lengths in zip(*(operand.shape for operand in operands), strict=True):
        if len(set(lengths) - {1}) > 1:
            shapes = " and ".join(str(list(operand.shape)) for operand in operands)
            raise EngineFails(f"the shapes {shapes} do not broadcast")
