"""Inputs for a model, flat and on the host: the user's, the file's samples, or seeded ones made from metadata."""

import io
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from splitcheck.core.jobs import Options
from splitcheck.errors import UsageError
from splitcheck.graph import dimensions, nodes
from splitcheck.graph.archive.load import Model, samples_member
from splitcheck.graph.execution.input_files import inputs_from
from splitcheck.graph.execution.on_host import own_copy


def model_inputs(model: Model, options: Options) -> list[Any]:
    if options.inputs:
        return inputs_from(Path(options.inputs), model.program)[0]
    if not options.sizes and (found := _samples(model)):
        return found
    return seeded_inputs(model.program, options)


def seeded_inputs(program: ExportedProgram, options: Options, floats: tuple[float, float] = (0, 1)) -> list[Any]:
    """Made-up inputs. Bytes cover their whole range, and other integers are 0 or 1, to suit indices and masks."""
    generator = torch.Generator().manual_seed(options.seed)
    chosen = _chosen_sizes(program, options)

    def make(recorded: Any) -> Any:
        if not isinstance(recorded, torch.Tensor):
            return dimensions.size_at(recorded, chosen)
        shape, dtype = [dimensions.size_at(length, chosen) for length in recorded.shape], recorded.dtype
        if dtype.is_floating_point or dtype.is_complex:
            return (torch.rand(shape, generator=generator) * (floats[1] - floats[0]) + floats[0]).to(dtype)
        return torch.randint(256 if dtype == torch.uint8 else 2, shape, generator=generator).to(dtype)

    return _with_valid_offsets(program, [make(nodes.value(node)) for node in nodes.user_inputs(program)])


def livelier(program: ExportedProgram, samples: list[Any], options: Options) -> list[Any] | None:
    """The samples, with seeded values in place of each that could hide a fault. None where there is no such sample.

    Constant integers are often a mask or token types. They stay, unless they are zeros and every sample is constant.
    """
    tensors = [sample for sample in samples if isinstance(sample, torch.Tensor)]
    are_all_dull = all(_is_dull(tensor) or tensor.numel() < 2 for tensor in tensors)

    def is_replaced(sample: Any) -> bool:
        if not isinstance(sample, torch.Tensor) or not _is_dull(sample):
            return False
        return sample.is_floating_point() or sample.dtype == torch.uint8 or (are_all_dull and not sample.any())

    if not any(map(is_replaced, samples)):
        return None
    pairs = zip(samples, seeded_inputs(program, options), strict=True)
    return [seeded if is_replaced(sample) else sample for sample, seeded in pairs]


def _is_dull(sample: torch.Tensor) -> bool:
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
                count, total = len(values[offsets]), values[indices].numel() if indices in values else 0
                bags = max(count - given["include_last_offset"], 1)
                values[offsets] = (torch.arange(count) * total // bags).to(values[offsets].dtype)
    return list(values.values())


def _behind_casts(node: Node) -> Node:
    return _behind_casts(node.all_input_nodes[0]) if nodes.packet(node) in nodes.CASTS else node


def stretched(program: ExportedProgram, inputs: list[Any], like: list[Any]) -> list[Any]:
    """The inputs, repeated or cut short to the sizes of others. They stay realistic, and masks stay valid."""

    def stretch(value: Any, other: Any) -> Any:
        if not isinstance(value, torch.Tensor) or not value.numel():
            return other
        for axis, size in enumerate(other.shape):
            if size != value.shape[axis]:
                value = value.index_select(axis, torch.arange(size) % value.shape[axis])
        return value

    return _with_valid_offsets(program, list(map(stretch, inputs, like)))


def at_other_sizes(program: ExportedProgram, options: Options) -> Iterator[tuple[str, list[Any]]]:
    """Sizes in words, with seeded inputs: the neighbours, then doubled or halved, for a model that needs a multiple."""
    near, far = {}, {}
    for name, dimension in dimensions.dynamic_dimensions(program).items():
        size = options.sizes.get(name, dimension.exported)
        near[name] = next(filter(dimension.takes, (size + dimension.step, size - dimension.step)), size)
        far[name] = next(filter(dimension.takes, (size * 2, size // 2)), near[name])
    for sizes in filter(None, (near, far)):
        words = ", ".join(f"{name}={size}" for name, size in sizes.items())
        yield words, seeded_inputs(program, options.model_copy(update={"sizes": sizes}))


def _chosen_sizes(program: ExportedProgram, options: Options) -> dict[Any, int]:
    known, chosen = dimensions.dynamic_dimensions(program), {}
    for name, size in options.sizes.items():
        dimension = dimensions.named(name, known)
        if not dimension.takes(size):
            raise UsageError(f"{name}={size} is outside the exported range, {dimension}.")
        chosen[dimension.symbol] = dimension.symbol_at(size)
    return chosen


def _samples(model: Model) -> list[Any] | None:
    if model.container is None:
        leaves = tree_leaves(model.program.example_inputs)
        is_real = model.program.example_inputs and not any(map(is_fake, leaves))
        return [own_copy(leaf) for leaf in leaves] if is_real else None
    if (member := samples_member(model.container)) is None:
        return None
    saved = io.BytesIO(model.container.read(member))
    try:
        leaves = tree_leaves(torch.load(saved, map_location="cpu", weights_only=True))
    except (pickle.UnpicklingError, RuntimeError):  # they hold the user's own classes
        return None
    return leaves if len(leaves) == len(nodes.user_inputs(model.program)) else None
