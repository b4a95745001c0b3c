"""Matching the values in a file of --inputs to a model's inputs."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node

from splitcheck.errors import UsageError
from splitcheck.graph import dimensions, nodes
from splitcheck.graph.execution.sample_files import Entry, keeps_order, read_entries

_MOST_NOTES = 5


class Sample(NamedTuple):
    name: str
    inputs: list[Any]
    """Flat, and in the model's order."""
    notes: list[str]
    """Each continues a sentence that starts with the file's name."""


class _Misfit(Exception):
    """The message continues a sentence that starts with the file's name."""


def read_samples(paths: Sequence[str], program: ExportedProgram) -> Iterator[Sample]:
    """One at a time. Each is called by its file's name, or by its path where two files have one name."""
    are_told_apart = len({Path(path).name for path in paths}) == len(paths)
    for path in paths:
        name = Path(path).name if are_told_apart else path
        notes: list[str] = []
        try:
            inputs = _matched(read_entries(Path(path)), keeps_order(Path(path)), program, notes)
        except _Misfit as misfit:
            raise UsageError(f"{name} {misfit}.") from None
        yield Sample(name, inputs, notes)


def check_samples(paths: Sequence[str], program: ExportedProgram) -> list[str]:
    """Raises for a sample that does not fit the model. Returns the notes, each once however many files it is about."""
    names_by_note: dict[str, list[str]] = {}
    for sample in read_samples(paths, program):
        for note in sample.notes:
            names_by_note.setdefault(note, []).append(sample.name)
    notes = []
    for note, (first, *others) in list(names_by_note.items())[:_MOST_NOTES]:
        notes.append(f"{first} {note}." + (f" That holds for {len(others)} more." if others else ""))
    return notes


def _matched(entries: list[Entry], are_in_order: bool, program: ExportedProgram, notes: list[str]) -> list[Any]:
    inputs = nodes.user_inputs(program)
    values, unused = _by_name(entries, inputs)
    in_order = [entry for entry in entries if not entry.keys]
    if not values and unused and (are_in_order or len(unused) == 1):
        notes.append("has no name that is an input's, so its values were taken in order")
        in_order = entries
        unused = []
    elif unused:
        notes.append(f"also has {_listed(unused)}, which the model does not take")
    values |= _by_position(in_order, [node for node in inputs if node not in values])
    if missing := [node.name for node in inputs if node not in values and _is_tensor(node)]:
        if unused:
            instead = f"; it has {_listed(unused)}, which the model does not take"
        else:
            instead = ""
        raise _Misfit(f"lacks the input {missing[0]}{instead}")
    flat = []
    for node in inputs:
        if _is_tensor(node):
            flat.append(_as_tensor_for(node, values[node], notes))
        else:
            flat.append(_as_number_for(node, values.get(node, dimensions.size_at(nodes.value(node), {}))))
    _check_ranges(flat, program)
    return flat


def _is_tensor(node: Node) -> bool:
    return isinstance(nodes.value(node), Tensor)


def _listed(entries: list[Entry]) -> str:
    return ", ".join(dict.fromkeys(entry.name for entry in entries[:8]))


def _by_name(entries: list[Entry], inputs: list[Node]) -> tuple[dict[Node, Any], list[Entry]]:
    """The value of each input that the file names, and the named entries that are no input's."""
    values: dict[Node, Any] = {}
    unused = []
    for entry in sorted((entry for entry in entries if entry.keys), key=lambda entry: len(entry.keys)):
        node = _input_called(entry.keys, inputs)
        if node is None:
            unused.append(entry)
        elif node in values:
            raise _Misfit(f"gives the input {node.name} twice, the second time as {entry.name}. Save one call in it")
        else:
            values[node] = entry.value
    return values, unused


def _input_called(keys: tuple[str, ...], inputs: list[Node]) -> Node | None:
    """Export joins the keys of a nested input, as in `batch_image`. The file may have more of them, or fewer."""
    for start in range(len(keys)):
        if keys[start].isdecimal():
            continue
        name = re.sub(r"\W", "_", "_".join(keys[start:]).lower())
        exact = [node for node in inputs if name in (node.name.lower(), str(node.target).lower())]
        found = exact or [node for node in inputs if node.name.lower().endswith(f"_{name}")]
        if len(found) == 1:
            return found[0]
    return None


def _by_position(entries: list[Entry], inputs: list[Node]) -> dict[Node, Any]:
    """A file may leave out the inputs that are no tensors."""
    values = [entry.value for entry in entries]
    tensors = list(filter(_is_tensor, inputs))
    for wanted in (inputs, tensors):
        if len(values) == len(wanted):
            return dict(zip(wanted, values, strict=True))
    if not values:
        return {}
    raise _Misfit(f"holds {len(values)} values in order, and the model takes {len(inputs)} that way")


def _as_tensor_for(node: Node, value: Any, notes: list[str]) -> Tensor:
    recorded = nodes.value(node)
    (wanted,) = nodes.tensors(node)
    if isinstance(value, int | float):
        value = torch.tensor(value)
    if not isinstance(value, Tensor):
        raise _Misfit(f"has {value!r:.40} for {node.name}, and the model takes {wanted}")
    sizes = zip(recorded.shape, value.shape, strict=False)
    has_sizes = value.ndim == recorded.ndim and all(not isinstance(own, int) or own == size for own, size in sizes)
    if not has_sizes or not _fits_type(value, recorded.dtype):
        given = f"{nodes.dtype_name(value.dtype)}{list(value.shape)}"
        raise _Misfit(f"has {given} for {node.name}, and the model takes {wanted}")
    if value.dtype != recorded.dtype:
        notes.append(f"has {node.name} as {nodes.dtype_name(value.dtype)}, which was cast to {wanted.dtype}")
    return value.to(recorded.dtype)


def _fits_type(tensor: Tensor, dtype: torch.dtype) -> bool:
    """Floats may be rounded, but not overflow. Integers must keep their values."""
    if tensor.dtype == dtype:
        return True
    if tensor.is_complex() != dtype.is_complex or tensor.is_floating_point() != dtype.is_floating_point:
        return False
    if dtype.is_floating_point or dtype.is_complex:
        return torch.equal(tensor.isfinite(), tensor.to(dtype).isfinite())
    return torch.equal(tensor.long(), tensor.to(dtype).long())


def _as_number_for(node: Node, value: Any) -> Any:
    recorded = nodes.value(node)
    if isinstance(value, Tensor) and value.ndim == 0:
        value = value.item()
    shown = "a tensor" if isinstance(value, Tensor) else f"{value!r:.40}"
    if isinstance(recorded, torch.SymInt):
        lowest, highest = dimensions.bounds_of(recorded)
        is_integer = isinstance(value, int) and not isinstance(value, bool)
        if not is_integer or value < (0 if lowest <= 2 else lowest) or value > (highest or value):
            raise _Misfit(f"has {shown} for {node.name}, and the model takes an integer in its exported range")
        return value
    if isinstance(value, Tensor) or value != recorded:
        raise _Misfit(f"has {shown} for {node.name}, and export has fixed that at {recorded!r}")
    return recorded


def _check_ranges(inputs: list[Any], program: ExportedProgram) -> None:
    sizes = dimensions.sizes_of(inputs, program)
    first_with: dict[Any, tuple[str, int]] = {}
    for name, dimension in dimensions.dynamic_dimensions(program).items():
        size = sizes[name]
        if not dimension.takes(size):
            raise _Misfit(f"has {name} at {size}, which is outside the exported range, {dimension}")
        other, value = first_with.setdefault(dimension.symbol, (name, dimension.symbol_at(size)))
        if value != dimension.symbol_at(size):
            raise _Misfit(f"has {name} at {size} and {other} at {sizes[other]}. The export ties the two")
