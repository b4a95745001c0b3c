"""Inputs for a model, flat and on the host: the user's, the file's samples, or seeded ones made from metadata."""

import io
import pickle
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from splitcheck.core.jobs import Options
from splitcheck.errors import UsageError
from splitcheck.graph import dimensions, nodes
from splitcheck.graph.archive.load import Model, samples_member
from splitcheck.graph.execution.on_host import own_copy
from splitcheck.graph.execution.samples import read_samples

Symbols = Mapping[Any, int]
"""The value of each dynamic size. One that is missing has the size that it was exported with."""


def model_inputs(model: Model, options: Options) -> list[Any]:
    """One sample, for the commands that run no more."""
    if options.inputs:
        return next(read_samples(options.inputs, model.program)).inputs
    return exported_sample(model, options) or seeded_inputs(model.program, options.seed, chosen_sizes(model, options))


def seeded_inputs(
    program: ExportedProgram, seed: int, sizes: Symbols, floats: tuple[float, float] = (0, 1)
) -> list[Any]:
    """Made-up inputs. Bytes cover their whole range, and other integers are 0 or 1, to suit indices and masks."""
    generator = torch.Generator().manual_seed(seed)
    low, high = floats

    def make(recorded: Any) -> Any:
        if not isinstance(recorded, Tensor):
            return dimensions.size_at(recorded, sizes)
        shape = [dimensions.size_at(length, sizes) for length in recorded.shape]
        if recorded.is_floating_point() or recorded.is_complex():
            return (torch.rand(shape, generator=generator) * (high - low) + low).to(recorded.dtype)
        levels = 256 if recorded.dtype == torch.uint8 else 2
        return torch.randint(levels, shape, generator=generator).to(recorded.dtype)

    return _with_valid_offsets(program, [make(nodes.value(node)) for node in nodes.user_inputs(program)])


def with_distinct_indices(program: ExportedProgram, inputs: list[Any]) -> list[Any]:
    """Each tensor of integers counts up along its last axis, so that no index occurs twice."""

    def counting(value: Any) -> Any:
        if isinstance(value, Tensor) and value.ndim and value.dtype in (torch.int32, torch.int64):
            return torch.arange(value.shape[-1], dtype=value.dtype).expand_as(value).clone()
        return value

    return _with_valid_offsets(program, list(map(counting, inputs)))


def with_random_values(program: ExportedProgram, samples: list[Any], seed: int) -> list[Any] | None:
    """The samples, with seeded values in place of each that could hide a fault. None where there is no such sample.

    Constant integers are often a mask or token types. They stay, unless they are zeros and every sample is constant.
    """
    tensors = [sample for sample in samples if isinstance(sample, Tensor)]
    are_all_constant = all(_hides_faults(tensor) or tensor.numel() < 2 for tensor in tensors)

    def is_replaced(sample: Any) -> bool:
        if not isinstance(sample, Tensor) or not _hides_faults(sample):
            return False
        return sample.is_floating_point() or sample.dtype == torch.uint8 or (are_all_constant and not sample.any())

    if not any(map(is_replaced, samples)):
        return None
    pairs = zip(samples, seeded_inputs(program, seed, dimensions.symbols_of(samples, program)), strict=True)
    return [seeded if is_replaced(sample) else sample for sample, seeded in pairs]


def _hides_faults(sample: Tensor) -> bool:
    """Whether it is constant, not finite, or looks like the memory that `empty` leaves."""
    if sample.is_floating_point() and sample.numel():
        largest = float(sample.float().abs().max())
        if not 1e-30 < largest < 1e30:
            return True
    return sample.numel() > 1 and bool((sample == sample.flatten()[0]).all())


def _with_valid_offsets(program: ExportedProgram, inputs: list[Any]) -> list[Any]:
    """The offsets of an `EmbeddingBag` must start at 0, rise, and stay inside its indices."""
    values = dict(zip(nodes.user_inputs(program), inputs, strict=True))
    for node in program.graph.nodes:
        if "embedding_bag" in str(nodes.packet(node)):
            given = nodes.arguments(node)
            indices, offsets = (_behind_casts(given[name]) for name in ("indices", "offsets"))
            if offsets in values:
                count = len(values[offsets])
                total = values[indices].numel() if indices in values else 0
                bags = max(count - given["include_last_offset"], 1)
                values[offsets] = (torch.arange(count) * total // bags).to(values[offsets].dtype)
    return list(values.values())


def _behind_casts(node: Node) -> Node:
    if nodes.packet(node) in nodes.CASTS:
        return _behind_casts(node.all_input_nodes[0])
    return node


def stretched(program: ExportedProgram, inputs: list[Any], sizes: Symbols) -> list[Any]:
    """The inputs, repeated or cut short to other sizes. They stay realistic, and masks stay valid."""
    is_padded_first = any(map(_is_left_padded_mask, inputs))

    def stretch(node: Node, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        shape = [dimensions.size_at(length, sizes) for length in nodes.value(node).shape]
        if not value.numel():
            return value.new_zeros(shape)
        for axis, (length, wanted) in enumerate(zip(value.shape, shape, strict=True)):
            if wanted != length:
                start = length - wanted if is_padded_first and axis and wanted < length else 0
                value = value.index_select(axis, torch.arange(start, start + wanted) % length)
        return value

    return _with_valid_offsets(program, list(map(stretch, nodes.user_inputs(program), inputs)))


def _is_left_padded_mask(value: Any) -> bool:
    """Cutting the end off such a mask would leave rows of padding alone."""
    if not isinstance(value, Tensor) or value.ndim != 2 or not value.numel() or value.is_floating_point():
        return False
    return bool(((value == 0) | (value == 1)).all() and value[:, -1].all() and not value[:, 0].all())


def chosen_sizes(model: Model, options: Options) -> Symbols:
    known = dimensions.dynamic_dimensions(model.program)
    chosen = {}
    for name, size in options.sizes.items():
        dimension = dimensions.named(name, known)
        if not dimension.takes(size):
            raise UsageError(f"{name}={size} is outside the exported range, {dimension}.")
        chosen[dimension.symbol] = dimension.symbol_at(size)
    return chosen


def exported_sample(model: Model, options: Options) -> list[Any] | None:
    """The inputs that the model was exported with, if it has them and no other sizes were asked for."""
    if options.sizes:
        return None
    if model.container is None:
        leaves = tree_leaves(model.program.example_inputs)
        is_real = model.program.example_inputs and not any(map(is_fake, leaves))
        if not is_real:
            return None
        return [own_copy(leaf) for leaf in leaves]
    if (member := samples_member(model.container)) is None:
        return None
    saved = io.BytesIO(model.container.read(member))
    try:
        leaves = tree_leaves(torch.load(saved, map_location="cpu", weights_only=True))
    except (pickle.UnpicklingError, RuntimeError):  # they hold the user's own classes
        return None
    if len(leaves) != len(nodes.user_inputs(model.program)):
        return None
    return leaves
