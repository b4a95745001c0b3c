"""Inputs for a model, flat and on the host: the user's, the file's samples, or seeded ones made from metadata."""

import io
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import is_fake
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from splitcheck.core.jobs import Options
from splitcheck.errors import UsageError, brief, raise_if_out_of_resources
from splitcheck.graph import dimensions, nodes
from splitcheck.graph.archive.load import Model, samples_member
from splitcheck.graph.execution.on_host import own_copy


def model_inputs(model: Model, options: Options) -> list[Any]:
    if options.inputs:
        file = Path(options.inputs)
        return _fitted(read_tensors(file), nodes.user_inputs(model.program), file)
    if not options.sizes and (found := _samples(model)):
        return found
    return seeded_inputs(model.program, options)


def read_tensors(path: Path) -> list[torch.Tensor]:
    """The tensors of a .npy, .npz or torch.save file, in order. No pickled code is run."""
    try:
        if path.suffix.lower() in (".npy", ".npz"):
            loaded = np.load(path)
            return [
                torch.from_numpy(each) for each in ([loaded] if isinstance(loaded, np.ndarray) else loaded.values())
            ]
        leaves = tree_leaves(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:
        raise_if_out_of_resources(error)
        raise UsageError(
            f"Cannot read tensors from {path} ({brief(error)}). Save them with torch.save or numpy.save."
        ) from error
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def seeded_inputs(program: ExportedProgram, options: Options, floats: tuple[float, float] = (0, 1)) -> list[Any]:
    """Bytes cover their whole range. Other integers are 0 or 1, which is safe for indices and masks."""
    generator = torch.Generator().manual_seed(options.seed)
    chosen = _chosen_sizes(program, options)

    def size(recorded: Any) -> Any:
        if not isinstance(recorded, torch.SymInt):
            return recorded
        expression = recorded.node.expr
        if expression.free_symbols.isdisjoint(chosen):
            return nodes.exported_size(recorded)
        return int(expression.subs(chosen).subs(dimensions.exported_sizes(recorded.node.shape_env)))

    def make(recorded: Any) -> Any:
        if not isinstance(recorded, torch.Tensor):
            return size(recorded)
        shape, dtype = [size(each) for each in recorded.shape], recorded.dtype
        if dtype.is_floating_point or dtype.is_complex:
            return (torch.rand(shape, generator=generator) * (floats[1] - floats[0]) + floats[0]).to(dtype)
        return torch.randint(256 if dtype == torch.uint8 else 2, shape, generator=generator).to(dtype)

    return [make(nodes.value(node)) for node in nodes.user_inputs(program)]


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
        return [own_copy(each) for each in leaves] if is_real else None
    if (member := samples_member(model.container)) is None:
        return None
    try:
        leaves = tree_leaves(
            torch.load(io.BytesIO(model.container.read(member)), map_location="cpu", weights_only=True)
        )
    except (pickle.UnpicklingError, RuntimeError):  # they hold the user's own classes
        return None
    return leaves if len(leaves) == len(nodes.user_inputs(model.program)) else None


def _fitted(given: list[torch.Tensor], expected: list[Node], path: Path) -> list[Any]:
    wanted = nodes.tensors(*expected)
    fits = len(given) == len(wanted) and all(
        nodes.dtype_name(tensor.dtype) == want.dtype
        and tensor.ndim == len(want.shape)
        and all(isinstance(size, str) or size == actual for size, actual in zip(want.shape, tensor.shape, strict=True))
        for tensor, want in zip(given, wanted, strict=True)
    )
    if not fits:
        held = ", ".join(f"{nodes.dtype_name(each.dtype)}{list(each.shape)}" for each in given) or "no tensor"
        raise UsageError(f"{path} holds {held}, and the model takes {', '.join(map(str, wanted))}.")
    tensors = iter(given)
    return [next(tensors) if isinstance(nodes.value(node), torch.Tensor) else nodes.value(node) for node in expected]
