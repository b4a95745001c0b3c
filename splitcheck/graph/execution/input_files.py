"""Reading the tensors of --inputs, and matching them to a model's inputs."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils._pytree import MappingKey, tree_flatten_with_path

from splitcheck.errors import UsageError, brief, raise_if_out_of_resources
from splitcheck.graph import dimensions, nodes

Named = list[tuple[str, torch.Tensor]]
"""Tensors in the file's order. One that the file gives by position has an empty name."""


def read_tensors(path: Path) -> Named:
    """Reads a .npy, .npz or torch.save file. No pickled code is run."""
    try:
        if path.suffix.lower() in (".npy", ".npz"):
            loaded = np.load(path)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else loaded
            return [(re.sub(r"^arr_\d+$", "", name), torch.from_numpy(array)) for name, array in arrays.items()]
        leaves, _ = tree_flatten_with_path(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:
        raise_if_out_of_resources(error)
        raise UsageError(
            f"Cannot read tensors from {path} ({brief(error)}). Save them with torch.save or numpy.save."
        ) from error
    return [(_name(keys), leaf) for keys, leaf in leaves if isinstance(leaf, torch.Tensor)]


def _name(keys: tuple[Any, ...]) -> str:
    """As export names a nested input: by its keys and positions, from the first key on."""
    first = next((index for index, key in enumerate(keys) if isinstance(key, MappingKey)), len(keys))
    return "_".join(str(key.key if isinstance(key, MappingKey) else key.idx) for key in keys[first:])


def inputs_from(path: Path, program: ExportedProgram) -> tuple[list[Any], list[str]]:
    """The model's flat inputs, and a note if the file's names were of no use."""
    given, inputs = read_tensors(path), nodes.user_inputs(program)
    wanted = [node for node in inputs if isinstance(nodes.value(node), torch.Tensor)]
    names = [name for name, _ in given if name]
    by_name = {node: tensor for name, tensor in given if (node := _input_called(name, wanted))}
    takes = ", ".join(f"{tensor.name}: {tensor}" for tensor in nodes.tensors(*wanted))
    if by_name and len(by_name) != len(names):
        raise UsageError(f"{path} names {', '.join(names)}, and the model takes {takes}. Name all its inputs, or none.")
    in_order = [tensor for name, tensor in given if not (name and by_name)]
    values = by_name | dict(zip((node for node in wanted if node not in by_name), in_order, strict=False))
    if len(given) != len(wanted) or not all(_fits(tensor, node) for node, tensor in values.items()):
        held = ", ".join(f"{nodes.dtype_name(tensor.dtype)}{list(tensor.shape)}" for _, tensor in given) or "no tensor"
        raise UsageError(f"{path} holds {held}, and the model takes {takes}.")
    _check_ranges(values, program, path)
    notes = [f"No name in {path} is an input's, so its tensors were taken in order."] if names and not by_name else []
    return [values.get(node, nodes.value(node)) for node in inputs], notes


def _input_called(name: str, inputs: list[Node]) -> Node | None:
    """Export names an entry of a dict after the argument too, as in `batch_image`."""
    name = re.sub(r"\W", "_", name.lower())
    exact = [node for node in inputs if name in (node.name.lower(), str(node.target).lower())]
    found = exact or [node for node in inputs if name and node.name.lower().endswith(f"_{name}")]
    return found[0] if len(found) == 1 else None


def _fits(tensor: torch.Tensor, node: Node) -> bool:
    recorded = nodes.value(node)
    sizes = zip(recorded.shape, tensor.shape, strict=False)
    has_sizes = all(not isinstance(wanted, int) or wanted == size for wanted, size in sizes)
    return (tensor.dtype, tensor.ndim) == (recorded.dtype, recorded.ndim) and has_sizes


def _check_ranges(values: dict[Node, torch.Tensor], program: ExportedProgram, path: Path) -> None:
    sizes = {f"{node.name}:{axis}": size for node, tensor in values.items() for axis, size in enumerate(tensor.shape)}
    first: dict[Any, tuple[str, int]] = {}
    for name, dimension in dimensions.dynamic_dimensions(program).items():
        size = sizes[name]
        if not dimension.takes(size) and not (size == 1 and dimension.lowest == 2):  # torch records a least of 1 as 2
            raise UsageError(f"In {path}, {name} is {size}, which is outside the exported range, {dimension}.")
        other, value = first.setdefault(dimension.symbol, (name, dimension.symbol_at(size)))
        if value != dimension.symbol_at(size):
            raise UsageError(f"In {path}, {name} is {size} and {other} is {sizes[other]}. The export ties the two.")
